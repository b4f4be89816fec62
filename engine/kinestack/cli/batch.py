"""``kinestack batch VERB``, which takes its options from the verb's own command, and runs that."""

import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, is_dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer
from typer.models import ArgumentInfo

from kinestack.cli.commands import group, register
from kinestack.cli.options import Cluster, Folder, Run
from kinestack.cli.printing import complain, show
from kinestack.files import expanded
from kinestack.jobs.table import JOBS

if TYPE_CHECKING:
    from kinestack.jobs.batches import Batch
    from kinestack.jobs.folder import Output
    from kinestack.jobs.setting import Running, Summary

Inputs = Annotated[
    list[str], typer.Argument(help="Recordings, or folders or globs that hold them.")
]
Workers = Annotated[
    int | None,
    typer.Option(min=1, help="Local workers; by default one for each GPU, or else each core."),
]


@dataclass(frozen=True, kw_only=True)
class _Within(Run):
    """What a verb's command gets in place of the user's `Run`."""

    place: "Output"
    setting: "Running"
    found: "list[Summary]" = field(default_factory=list)

    def running(self) -> "Running":
        return self.setting

    def output(self, folder: Path) -> "Output":
        return self.place

    def report(self, summary: "Summary", folder: Path) -> None:
        self.found.append(summary)


@dataclass(frozen=True)
class _Call:
    """A verb's command, with the options that are the same for all recordings."""

    command: Callable[..., None]
    own: dict[str, Any]

    def __call__(self, path: str, output: "Output", running: "Running") -> "Summary":
        run = _Within(place=output, setting=running)
        given = {Folder: output.folder, Run: run, Cluster: Cluster()}
        arguments = {
            name: given.get(p.annotation, path)
            for name, p in inspect.signature(self.command).parameters.items()
            if name not in self.own
        }
        self.command(**arguments, **self.own)
        return run.found[0]


def _for(verb: str) -> Callable[..., None]:
    module, _, part = verb.partition("-")
    single = getattr(import_module(f"kinestack.cli.{module}"), part or "command")
    own_parameters = {
        name: p
        for name, p in inspect.signature(single).parameters.items()
        if p.annotation not in (Folder, Run, Cluster)
        and not any(isinstance(part, ArgumentInfo) for part in get_args(p.annotation))
    }

    def command(
        *,
        inputs: Inputs,
        out: Folder,
        run: Run,
        cluster: Cluster,
        workers: Workers = None,
        **own: Any,
    ) -> None:
        from kinestack.jobs import batches

        own = {name: _anchored(value, own_parameters[name]) for name, value in own.items()}
        options: dict[str, Any] = {}
        for name, value in own.items():
            options |= vars(value) if is_dataclass(value) else {name: value}
        options = {name: value for name, value in options.items() if value is not None}
        where = run.output(out), run.running(), workers, cluster.scheduler
        _report(batches.run(verb, _Call(single, own), options, inputs, *where), run.as_json)

    inputs, out, *shared, _ = inspect.signature(command).parameters.values()
    keywords = (p.replace(kind=p.KEYWORD_ONLY) for p in own_parameters.values())
    command.__signature__ = inspect.Signature([inputs, out, *keywords, *shared])  # type: ignore[attr-defined]
    command.__doc__ = single.__doc__
    return command


def _anchored(value: Any, parameter: inspect.Parameter) -> Any:
    """An option with its files named absolutely, since workers may run in other folders."""
    if is_dataclass(value) and not isinstance(value, type):
        members = inspect.signature(type(value)).parameters
        return replace(value, **{k: _anchored(v, members[k]) for k, v in vars(value).items()})
    if isinstance(value, Path):
        return expanded(value).absolute()
    forms = str(getattr(get_args(parameter.annotation)[-1], "metavar", "")).split("|")
    is_file = isinstance(value, str) and "FILE" in forms and value not in forms
    return str(expanded(value).absolute()) if is_file else value


def _report(batch: "Batch", as_json: bool) -> None:
    files = {"summary": str(batch.summary), "index": str(batch.index)}
    entries = [
        asdict(entry) | {"input": str(entry.input), "folder": entry.folder and str(entry.folder)}
        for entry in batch.entries
    ]
    show({"recordings": batch.tally} | files, {"recordings": entries} | files, batch.notes, as_json)
    for entry in batch.failed:
        cause = str(entry.error)
        complain(cause if str(entry.input) in cause else f"{entry.input}: {cause}", 1)
    if batch.failed:
        raise typer.Exit(1)


app = group("Run a command on many recordings; a rerun resumes.")


def add(verb: str) -> None:
    """Make ``kinestack batch VERB``."""
    register(app, verb, _for(verb))


for _verb in JOBS:
    add(_verb)
