"""The verb ``vibration``, and the options that its neighbours share."""

from kinestack.verbs import Option, Verb, shared
from kinestack.verbs.values import Number, Positive, Rectangle, Several, Whole

BAND = Option(
    "band",
    None,
    Several(Number(0, unit="Hz"), 2, form="LOW,HIGH", advice="two frequencies in Hz, as in 20,80"),
    "Where to look for modes, in Hz; everywhere by default.",
)
MODES = Option("modes", 8, Whole(0), "The most modes to report.")
AT = Option(
    "at",
    None,
    Several(Positive(unit="Hz"), form="HZ,…", advice="frequencies in Hz, as in 12.5,30"),
    "Frequencies at which to show the shape of the motion, whether or not they are modes.",
)
REGION = Option("region", None, Rectangle(), "")
RECORDING = shared.argument("recording", "A video or stack, or a .mat, .npy or .wav signal.")
LINE_DELAY = Option(
    "line_delay",
    None,
    Positive(unit="s", form="TIME", advice="a positive time, as 16us or 16e-6"),
    "A rolling shutter's time from row to row, as 16us or 16e-6.",
)
STATIC = next(option for option in shared.CORRECTIONS if option.name == "static")

VIBRATION = Verb(
    "vibration",
    "Find the frequencies, damping and shapes of a filmed object's modes.",
    run="kinestack.vibration.run:vibration",
    inputs=[RECORDING],
    options=(
        BAND,
        MODES,
        AT,
        STATIC,
        LINE_DELAY,
        shared.LEVELS,
        shared.ORIENTATIONS,
        REGION,
        shared.SCREEN,
    ),
    pages={"vibration.Vibration": "kinestack.vibration.page"},
    batch="vibration",
    study=(),
)
