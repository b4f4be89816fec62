"""The verbs ``doctor``, ``bench`` and ``bench compare``."""

from pathlib import Path

from kinestack.verbs import Option, Verb, shared
from kinestack.verbs.values import File, Number, Several, Value, Whole

DOCTOR = Verb(
    "doctor",
    "Say which device would be used and why, and test its kernels.",
    run="kinestack.bench.run:doctor",
    inputs=(),
    takes=[shared.DEVICE],
)
BENCH = Verb(
    "bench",
    "Measure this machine's throughput, or compare two runs.",
    run="kinestack.app.batch.throughput:bench",
    inputs=(),
    options=(
        Option(
            "out",
            Path("kinestack-bench.json"),
            File(),
            "A .json file, or a folder for bench.json.",
            flag="--out -o",
        ),
        shared.SHAPE,
        Option("cases", None, Several(Value(), form="NAME,…"), "The cases to run; all by default."),
        Option("repeats", None, Whole(1), "Warm runs of each; by default 5, or a second's worth."),
        Option(
            "device", "all", Value(form="DEVICE,…"), "all, or a list of auto, cpu, cuda and cuda:N."
        ),
    ),
    takes=(shared.MEMORY, shared.OVERWRITE),
)
COMPARE = Verb(
    "bench compare",
    "Chart the change between two saved runs, and fail on a slowdown.",
    run="kinestack.bench.run:compare",
    inputs=(
        shared.argument("before", "A saved run: its .json file, or its folder."),
        shared.argument("after", "The run to hold against it."),
    ),
    options=(
        Option(
            "out",
            Path("kinestack-bench.png"),
            File(),
            "A .png file for the chart, or a folder for bench.png.",
            flag="--out -o",
        ),
        Option(
            "threshold",
            10.0,
            Number(unit="%", finite=False, form="PERCENT"),
            "Fail if a case is slower by more than this.",
        ),
    ),
    takes=[shared.OVERWRITE],
)
