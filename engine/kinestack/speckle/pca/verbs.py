"""The verb ``pca``."""

from kinestack.speckle.classes.verbs import CLASSES, Z
from kinestack.speckle.options import MASK, TAKEN
from kinestack.verbs import Option, Verb, shared
from kinestack.verbs.values import Choice, Flag, Text

PCA = Verb(
    "pca",
    "Write a stack filtered to some of its principal components.",
    run="kinestack.speckle.pca.run:pca",
    options=(
        Option(
            "keep",
            "2-",
            Text(form="PCS", advice="text, such as 1-30,35"),
            "Components from 1, as 1-30,35 or 69-; or P1, P2, P3.",
        ),
        Option("restore_means", False, Flag(), "Add each frame's mean back."),
        Option(
            "suffix",
            "h5",
            Choice(("h5", "npy", "tif")),
            "The type of the filtered file.",
            flag="--format",
        ),
        *(MASK, CLASSES, Z),
    ),
    takes=(*TAKEN, shared.SCHEDULER),
    pages={"pca.Model": "kinestack.speckle.pca.page"},
    batch="pca",
    study=("channel", "frames", "classes"),
)
