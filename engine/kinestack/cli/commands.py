"""Typer's commands, made from functions that take their options in groups."""

import functools
import inspect
from collections import defaultdict
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any

from typer import Context, Exit, Typer
from typer.core import TyperCommand


def group(description: str) -> Typer:
    """A command that has further verbs, and lists them if it is given none."""
    app = Typer(help=description, rich_markup_mode=None)

    @app.callback(invoke_without_command=True)
    def start(context: Context) -> None:
        if context.invoked_subcommand is None:
            print(context.get_help())
            raise Exit

    return app


def register(app: Typer, name: str, command: Callable[..., None]) -> None:
    """Add `command` to `app`, with the fields of each dataclass parameter in its place.

    The help lists a group's options under its `heading`, if it has one.
    """
    parameters = inspect.signature(command).parameters
    groups = {
        name: (p.annotation, inspect.signature(p.annotation).parameters)
        for name, p in parameters.items()
        if isinstance(p.annotation, type) and is_dataclass(p.annotation)
    }

    @functools.wraps(command)
    def run(**values: Any) -> None:
        for name, (kind, members) in groups.items():
            values[name] = kind(**{member: values.pop(member) for member in members})
        command(**values)

    flat = [
        member.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, p in parameters.items()
        for member in (groups[name][1].values() if name in groups else [p])
    ]
    run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {member.name: member.annotation for member in flat}
    headings = {
        member: getattr(kind, "heading", "Options")
        for kind, members in groups.values()
        for member in members
    }

    class Command(TyperCommand):
        def format_options(self, ctx: Any, formatter: Any) -> None:
            sections = defaultdict(list)
            for p in self.get_params(ctx):
                plain = f"{p.param_type_name.capitalize()}s"
                sections[headings.get(str(p.name), plain)].append(p.get_help_record(ctx))
            for heading, rows in sorted(sections.items(), key=lambda s: s[0] != "Arguments"):
                with formatter.section(heading):
                    formatter.write_dl(rows)

    # The list of commands would otherwise cut a long description short.
    app.command(name, cls=Command, short_help=command.__doc__)(run)
