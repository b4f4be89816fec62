"""``kinestack bench`` and ``kinestack bench compare``."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option, Typer

from kinestack.cli import parsing
from kinestack.cli.options import AsJson, Budget, Overwrite, Shape
from kinestack.cli.printing import complain, say, show
from kinestack.errors import InputError
from kinestack.files import atomic, expanded, refuse_existing

app = Typer(rich_markup_mode=None, subcommand_metavar="[compare BEFORE AFTER]")


@app.callback(invoke_without_command=True)
def command(
    context: Context,
    out: Annotated[
        Path, Option("--out", "-o", help="A .json file, or a folder for bench.json.")
    ] = Path("kinestack-bench.json"),
    shape: Shape = "398,512,512",
    cases: Annotated[
        str | None, Option(metavar="NAME,…", help="The cases to run; all by default.")
    ] = None,
    repeats: Annotated[
        int | None, Option(min=1, help="Warm runs of each; by default 5, or a second's worth.")
    ] = None,
    device: Annotated[str, Option(help="all, or a list of auto, cpu, cuda and cuda:N.")] = "all",
    memory: Budget = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Measure this machine's throughput, or compare two runs."""
    if context.invoked_subcommand is not None:
        sources = map(context.get_parameter_source, context.params)
        if any(source and source.name == "COMMANDLINE" for source in sources):
            raise InputError("these options belong to a run; put compare's options after compare")
        return
    from kinestack.bench import runner, tables

    path = _target(out, "bench.json", overwrite)
    size = parsing.numbers("--shape", shape, int, "398,512,512")
    names = None if cases is None else parsing.names(cases)
    bar = sys.stderr.isatty()
    with atomic(path, overwrite) as temporary:  # A place that cannot be written shows at once.
        record = runner.measure(size, names, repeats, device=device, memory=memory, progress=bar)
        temporary.write_text(json.dumps(record, indent=2) + "\n", "utf-8")

    notes = list(record["notes"])
    for run in tables.runs(record):
        notes += [
            f"{case['name']} on {run['device']}, data on {case['data_on']}: {case['reason']}"
            for case in run["skipped"]
        ]
        if not as_json:
            threads = f", {run['cores']} cores" * (run["device"] == "cpu")
            say(f"{run['device']}: {run['hardware']}{threads}", f"ceilings: {tables.ceilings(run)}")
            say(*tables.aligned([tables.COLUMNS, *tables.rows(run)]), "")
    stack = f"{'×'.join(map(str, size))} {record['dtype']}"
    show({"stack": stack, "saved": str(path)}, record, notes, as_json)


@app.command()
def compare(
    before: Annotated[Path, Argument(help="A saved run: its .json file, or its folder.")],
    after: Annotated[Path, Argument(help="The run to hold against it.")],
    out: Annotated[
        Path, Option("--out", "-o", help="A .png file for the chart, or a folder for bench.png.")
    ] = Path("kinestack-bench.png"),
    threshold: Annotated[
        str, Option(metavar="PERCENT", help="Fail if a case is slower by more than this.")
    ] = "10",
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Chart the change between two saved runs, and fail on a slowdown."""
    from kinestack.bench import chart, comparison, tables

    path = _target(out, "bench.png", overwrite)
    percent = parsing.number("--threshold", threshold.removesuffix("%"), "10")
    files = [
        file / "bench.json" if file.is_dir() else file for file in map(expanded, (before, after))
    ]
    old, new = map(comparison.read, files)
    changes = comparison.compare(old, new, percent)
    facts = {
        side: f"{file}, on {' and '.join(saved.hardware.values())}"
        for side, file, saved in zip(("before", "after"), files, (old, new), strict=True)
    }
    title = "\n".join([old.stack, *(f"{side}: {text}" for side, text in facts.items())])
    with atomic(path, overwrite) as temporary:
        chart.draw(changes, percent, title).save(temporary, "PNG")

    if not as_json:
        rows = [
            [
                *(change.device, change.case),
                *(
                    tables.duration(t) if t else "not measured"
                    for t in (change.before, change.after)
                ),
                f"{change.ratio - 1:+.0%}" if change.ratio else "",
                "slower" * change.slower,
            ]
            for change in changes
        ]
        say(*tables.aligned([["device", "case", "before", "after", "change", ""], *rows], 2), "")
    values = [asdict(change) | {"ratio": change.ratio} for change in changes]
    summary = {"threshold": percent, "cases": values, "chart": str(path)}
    show(facts | {"chart": str(path)}, summary, (), as_json)
    if slower := [f"{change.case} on {change.device}" for change in changes if change.slower]:
        raise Exit(complain(f"more than {percent:g}% slower: {'; '.join(slower)}", 1))


def _target(out: Path, name: str, overwrite: bool) -> Path:
    """The file that `out` stands for. It is checked now, so that no measurement is lost."""
    out = expanded(out)
    path = out if out.suffix.lower() == Path(name).suffix else out / name
    refuse_existing(path, overwrite)
    return path
