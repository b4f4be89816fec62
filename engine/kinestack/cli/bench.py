"""``kinestack bench``."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from kinestack.cli.options import Run, Shape, numbers
from kinestack.cli.printing import show
from kinestack.files import atomic, refuse_existing


def command(
    *,
    out: Annotated[
        Path, Option("--out", "-o", help="A .json file, or a folder for bench.json.")
    ] = Path("kinestack-bench.json"),
    shape: Shape = "398,512,512",
    cases: Annotated[
        str | None, Option(metavar="NAME,…", help="The cases to run; all by default.")
    ] = None,
    repeats: Annotated[int, Option(min=1, help="Timed runs of each, after one untimed.")] = 5,
    run: Run,
) -> None:
    """Measure the throughput of each stage on this machine."""
    from kinestack.bench.runner import measure

    path = out if out.suffix.lower() == ".json" else out / "bench.json"
    refuse_existing(path, run.overwrite)
    size = numbers("--shape", shape, int, "398,512,512")
    names = None if cases is None else [name.strip() for name in cases.split(",")]
    record = measure(size, names, repeats, **run.running().keywords)
    with atomic(path, run.overwrite) as temporary:
        temporary.write_text(json.dumps(record, indent=2) + "\n", "utf-8")

    facts = {"device": f"{record['device']}: {record['hardware']}"}
    for case in record["cases"]:
        facts[f"{case['name']}, data on {case['data_on']}"] = (
            f"{1000 * case['seconds']:9.1f} ms {case['frames_per_second']:10,.0f} frames/s "
            f"{case['samples_per_second'] / 1e6:10,.0f} Msamples/s"
        )
    show(facts | {"saved": str(path)}, record, (), run.as_json)
