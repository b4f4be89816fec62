"""The verbs ``train microphone`` and ``train extension``."""

from dataclasses import replace

from kinestack.verbs import Option, Verb, shared
from kinestack.verbs.values import Flag, Number, Whole

CHECKPOINT = "checkpoint.safetensors"
LEAST_FPS = 300

SEED = replace(shared.SEED, kind=Whole(0, 2**63 - 1, advice="a whole number from 0, below 2⁶³"))
_STEPS, _PAGES = Whole(1, 10**7), {"learn.Training": "kinestack.learn.page"}
_RESUME = Option(
    "resume", False, Flag(), "Go on from the checkpoint in the folder, if there is one."
)

MICROPHONE_STEPS = Option("steps", 1500, _STEPS, "Batches to learn from.")
MICROPHONE_WIDTH = Option("width", 16, Whole(1, 256), "The size of each layer.")
EXTENSION_STEPS = Option(
    "steps", None, _STEPS, "Batches to learn from; by default as the speech needs."
)
EXTENSION_WIDTH = Option("width", 48, Whole(1, 2048), "The size of each layer.")
FPS = Option(
    "fps",
    960.0,
    Number(
        LEAST_FPS,
        form="RATE",
        advice=f"{LEAST_FPS} or more, as too little of a voice is heard below",
    ),
    "The frame rate of the videos that it is for.",
)

MICROPHONE = Verb(
    "train microphone",
    "Train the network microphone on simulated textures.",
    run="kinestack.learn.run:microphone",
    inputs=(),
    options=(MICROPHONE_STEPS, MICROPHONE_WIDTH, SEED, _RESUME),
    takes=(),
    pages=_PAGES,
    checkpoint=CHECKPOINT,
)
EXTENSION = Verb(
    "train extension",
    "Train a network to guess the speech above half the frame rate.",
    run="kinestack.learn.run:extension",
    inputs=[shared.argument("speech", "Folders of ordinary speech, or sound files.", many=True)],
    options=(
        FPS,
        shared.text("hold_out", "PATTERN", "The files or folders to test on, as in '*_anna_*'."),
        Option(
            "rate",
            None,
            Whole(form="8000|16000"),
            "Samples a second; by default as the speech allows.",
        ),
        *(EXTENSION_STEPS, EXTENSION_WIDTH, SEED, _RESUME),
    ),
    takes=(),
    pages=_PAGES,
    checkpoint=CHECKPOINT,
)
