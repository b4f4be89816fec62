"""The ``kinestack`` command, made from the verbs' declarations."""

import functools
import gc
import inspect
import io
import json
import os
import signal
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from kinestack._version import __version__
from kinestack.app.batch import verbs as batch_verbs
from kinestack.app.registry import GROUPS, VERBS
from kinestack.app.study import verbs as study_verbs
from kinestack.errors import DeviceError, InputError
from kinestack.manifest import REPORT, RESULT
from kinestack.verbs import REQUIRED, Option, Summary, Verb
from kinestack.verbs.values import Flag

_ABOUT = "Analysis of image stacks, on a GPU where there is one and on the CPU otherwise."


def application(arguments: Sequence[str] = ()) -> typer.Typer:
    """Return the command with the verbs that `arguments` can mean, as each takes time to build."""
    root = typer.Typer(
        name="kinestack",
        description=_ABOUT,
        epilog="To see what it does, run kinestack demo. Each command has its own --help.",
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    root.callback(invoke_without_command=True)(_start)
    verbs = [*VERBS, *(batch_verbs.of(verb) for verb in VERBS if verb.batch)]
    verbs += [study_verbs.of(verb) for verb in VERBS if verb.batch and verb.study is not None]
    for count in (1, 2):
        named = [verb for verb in verbs if verb.name.split()[:count] == [*arguments[:count]]]
        verbs = named or verbs
    parents = dict.fromkeys(verb.name.split()[0] for verb in verbs if " " in verb.name)
    groups = {
        name: typer.Typer(description=GROUPS.get(name), rich_markup_mode=None) for name in parents
    }
    for name, group in groups.items():
        group.callback(invoke_without_command=True)(_list_verbs)
        root.add_typer(group, name=name)
    for verb in verbs:
        parent, _, name = verb.name.rpartition(" ")
        if verb.name in groups:
            register = groups[name].callback(invoke_without_command=True, description=verb.help)
        else:
            register = groups.get(parent, root).command(
                name, cls=_grouped(verb), description=verb.help, summary=verb.help
            )
        register(_function(verb))
    return root


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        status = application(arguments)(arguments, standalone_mode=False)
    except typer.TyperException as error:
        return _complain(error.format_message(), 2)
    except (InputError, DeviceError) as error:
        return _complain(str(error), 2)
    except KeyboardInterrupt:  # Typer catches it only once it has built the commands.
        return 130
    except MemoryError:
        return _complain("out of memory; give a smaller --memory, or select less", 1)
    except OSError as error:
        named = error.filename is not None and error.strerror
        return _complain(f"{error.filename}: {error.strerror}" if named else str(error), 1)
    return int(status or 0)


def program() -> int:
    """`main` for a process that ends with it."""
    # The libraries make a million lasting objects, and searching them for cycles takes 0.5 s.
    gc.set_threshold(200_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    ended: list[int] = []

    def interrupt(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        ended.append(number)
        raise KeyboardInterrupt

    # Schedulers and closing terminals end a job politely, which leaves time to clear up.
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, interrupt)
    status = main()
    gc.freeze()
    status = 128 + ended[0] if ended else status
    if status and any(thread.name == "kinestack library call" for thread in threading.enumerate()):
        os._exit(status)  # All is cleared up, and an orderly exit would wait for the library.
    return status


def _start(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        print(f"kinestack {__version__}")
        raise typer.Exit
    _list_verbs(context)


def _list_verbs(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        print(context.get_help())
        raise typer.Exit


def _function(verb: Verb) -> Callable[..., None]:
    """Return the function that Typer calls for a verb. It takes each option as text."""

    def command(context: typer.Context, **texts: Any) -> None:
        inputs = {each.name: texts.pop(each.name) for each in verb.inputs}
        given = {name: text for name, text in texts.items() if text not in (None, [])}
        if context.invoked_subcommand is None:
            _run(verb, inputs, verb.settings(given, typed=True))
        elif given:
            later = context.invoked_subcommand
            raise InputError(f"these options belong to a run; put {later}'s options after {later}")

    named = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    parameters = [named("context", annotation=typer.Context)]
    for each in verb.inputs:
        argument = typer.Argument(help=each.help, metavar=each.name.upper() + "…" * each.many)
        parameters.append(named(each.name, default=argument, annotation=_type_of(each)))
    for each in (each for each in verb.all_options if each.help):
        option = typer.Option(
            ... if each.default is REQUIRED else None,
            *each.flags,
            help=each.help + f"  [default: {each.shown_default}]" * bool(each.shown_default),
            metavar=each.metavar or None,
            show_default=False,
        )
        parameters.append(named(each.name, default=option, annotation=_type_of(each)))
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command


def _type_of(option: Option[Any]) -> Any:
    plain = bool if isinstance(option.kind, Flag) else list[str] if option.many else str
    return plain if option.default is REQUIRED else plain | None


def _grouped(verb: Verb) -> type[TyperCommand]:
    """Return a kind of command whose help lists the options under their headings."""
    headings = {each.name: "Arguments" for each in verb.inputs}
    headings |= {each.name: each.heading for each in verb.all_options}

    class Command(TyperCommand):
        def format_options(self, ctx: Any, formatter: Any) -> None:
            sections = defaultdict(list)
            for each in self.get_params(ctx):
                sections[headings.get(str(each.name), "Running")].append(each.get_help_record(ctx))
            for heading, rows in sections.items():
                with formatter.section(heading):
                    formatter.write_dl(rows)

    return Command


def _run(verb: Verb, inputs: dict[str, Any], settings: dict[str, Any]) -> None:
    from kinestack.app import runner

    summary = runner.run(verb, inputs, settings, progress=sys.stderr.isatty())
    if verb.pages:
        names = {"result": RESULT} | ({"report": REPORT} if settings["report"] else {})
        files = {name: str(settings["out"] / file) for name, file in names.items()}
        summary = replace(summary, details=summary.details | files, values=summary.values | files)
    if settings["json"]:
        found = {"finding": summary.finding} if summary.finding else {}
        print(json.dumps({**found, **summary.values, "notes": list(summary.notes)}, indent=2))
    else:
        _print(summary)
    for failure in summary.failures:
        _complain(failure, 1)
    if summary.failures:
        raise typer.Exit(1)


def _print(summary: Summary) -> None:
    facts = summary.facts | summary.details
    width = max(map(len, facts))
    lines = [*summary.lines, *(f"{name:<{width}}  {value}" for name, value in facts.items())]
    lines = [summary.finding, *lines] if summary.finding else lines
    for line in (*lines, *(f"note: {note}" for note in summary.notes)):
        print(_plain(line))


def _complain(message: str, status: int) -> int:
    """Print an error on one line, and return `status`."""
    print(_plain(f"kinestack: {message}"), file=sys.stderr)
    return status


def _plain(text: str) -> str:
    """Return `text` with escapes for line breaks and terminal codes, which file names may hold."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
