"""The verbs ``speckle``, ``compare`` and ``demo``."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from kinestack.speckle.options import (
    MASK,
    NAMES,
    OF_DESCRIPTORS,
    OPTICS,
    REGIONS,
    SATURATION_LEVEL,
    TAKEN,
    check_regions,
)
from kinestack.verbs import Option, Verb, shared
from kinestack.verbs.values import Choice, CountOrQuantity, Either, Flag, Positive, Several

CLASSES = Option(
    "classes",
    "auto",
    Either(
        (Choice(("auto",)), Several(CountOrQuantity("Hz", least=0), 2)),
        form="auto|A,B",
        advice="auto, two whole ranks as in 30,68, or two frequencies as in 0.5Hz,2Hz",
    ),
    "Where the slow (P1) and middle (P2) components end, as 30,68 or 0.5Hz,2Hz.",
)
Z = Option(
    "z", 2.576, Positive(), "For automatic classes: eigenvalues within z·(sd₁ + sd₂) are linked."
)
PAPER = Option(
    "paper",
    False,
    Flag(),
    "Draw a frame of each class, P3's mean, sd and SNR, and all maps as one figure too.",
    heading="Figures",
)
_OF_ANALYSIS: tuple[Option[Any], ...] = (
    *REGIONS,
    MASK,
    CLASSES,
    Z,
    SATURATION_LEVEL,
    shared.SCREEN,
    NAMES,
    *OF_DESCRIPTORS,
    *OPTICS,
)

SPECKLE = Verb(
    "speckle",
    "Map the slow, middle and fast activity of dynamic speckle.",
    run="kinestack.speckle.classes.run:speckle",
    options=(*_OF_ANALYSIS, PAPER),
    takes=(*TAKEN, shared.SCHEDULER),
    pages={"speckle.Analysis": "kinestack.speckle.classes.page"},
    check=check_regions,
    batch="speckle",
    study=("channel", "frames", "classes"),
)
COMPARE = replace(
    SPECKLE,
    name="compare",
    help="Map the change in speckle activity between two recordings.",
    run="kinestack.speckle.classes.run:compare",
    inputs=[replace(shared.RECORDING, name=name) for name in ("before", "after")],
    options=_OF_ANALYSIS,
    pages={"speckle.Comparison": "kinestack.speckle.classes.comparison_page"},
    batch="",
    study=None,
)
DEMO = Verb(
    "demo",
    "Find the relief of a simulated coin under drying paint.",
    run="kinestack.speckle.classes.run:demo",
    inputs=(),
    options=(shared.SHAPE, shared.SEED, PAPER),
    takes=(),
    pages=SPECKLE.pages,
    out=replace(shared.OUT, default=Path("kinestack-demo")),
)
