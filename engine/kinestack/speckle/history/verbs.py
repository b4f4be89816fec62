"""The verb ``history``."""

from kinestack.speckle import options
from kinestack.verbs import Option, Verb, shared
from kinestack.verbs.values import Either, Number, Several, Value, Whole

MOST_BANDS = 64
MOST_LEVELS = 4096
"""The side of the largest co-occurrence matrix that is held whole."""

BINS = Option(
    "bins",
    None,
    Whole(2, MOST_LEVELS),
    "The co-occurrence matrix's side; by default the grey levels.",
)
BANDS = Option(
    "bands",
    8,
    Either(
        (Whole(1, MOST_BANDS), Several(Number(0, unit="Hz"))),
        form="N|F0,F1,…",
        advice=f"a whole number from 1 to {MOST_BANDS}, or rising edges in Hz, as in 0,1,4,15",
    ),
    "So many equal filter bands, or their edges in Hz.",
)

HISTORY = Verb(
    "history",
    "Measure a speckle time history, and map correlation time and filter bands.",
    run="kinestack.speckle.history.run:history",
    options=(
        Option("row", None, Whole(0), "Take the history of this row, from 0."),
        Option("column", None, Whole(0), "Or of this column."),
        Option(
            "points",
            None,
            Either((Whole(1), Value()), form="N"),
            "Or of so many random pixels; 1000 by default.",
        ),
        *(shared.SEED, BINS),
        Option(
            "lags",
            None,
            Several(Whole(1), form="L1,L2,…"),
            "The structure function's lags, in frames.",
        ),
        *(BANDS, options.MODEL, options.MASK, options.SATURATION_LEVEL, options.SCREEN),
    ),
    takes=options.TAKEN,
    pages={"speckle.Dynamics": "kinestack.speckle.history.page"},
    batch="history",
    study=("channel",),
)
