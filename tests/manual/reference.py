"""The manual's table of options, from the verbs' declarations: python -m tests.manual.reference"""

from pathlib import Path

from kinestack.app.batch.verbs import WORKERS
from kinestack.app.registry import VERBS
from kinestack.app.study.verbs import MEASURES
from kinestack.verbs import REQUIRED, shared

PAGE = Path(__file__).parents[2] / "docs" / "options.md"
GROUPS = {
    "Reading": shared.READING,
    "Corrections": shared.CORRECTIONS,
    "Figures": shared.FIGURES,
    "Running": (*shared.RUNNING, shared.REPORT, shared.JSON, shared.SCHEDULER, WORKERS),
    "Studies": (MEASURES,),
}
HEAD = """# Options

Each command's own options come first, and then [those that they share](#shared-options).
[Commands](commands.md#values) has the syntax of values. In `ks.batch`, names have `_` for `-`.
`python -m tests.manual.reference` writes this page from the verbs' declarations.
"""


def table(options):
    lines = ["| Option | Default | Meaning |", "|---|---|---|"]
    for option in options:
        spelling = " ".join(filter(None, [", ".join(option.flags), option.metavar]))
        default = option.shown_default and f"`{option.shown_default}`"
        cells = f"`{spelling}`", "Required" if option.default is REQUIRED else default, option.help
        lines.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
    return "\n".join(lines)


def section(verb):
    taken = [option for option in verb.all_options if option.help]
    common = [shared.OUT, *(option for group in GROUPS.values() for option in group)]
    words = [each.name.upper() + "…" * each.many for each in verb.inputs]
    words += ["-o OUT/"] * (shared.OUT in taken)
    parts = [f"## {verb.name}", f"`{' '.join(['kinestack', verb.name, *words])}`", verb.help]
    parts += ["\n".join(f"- `{each.name.upper()}`: {each.help}" for each in verb.inputs)]
    if own := [option for option in taken if option not in common]:
        parts.append(table(own))
    others = []
    for name, group in GROUPS.items():
        held = [option for option in group if option in taken]
        whole = len(held) == len(group)
        others += (
            [f"[{name.lower()}](#{name.lower()})"]
            if whole
            else [f"`{o.flags[0].partition('/')[0]}`" for o in held]
        )
    where = "a batch" if verb.study is None else "a batch or a study"
    batch = f" In {where} it is `{verb.batch}`." * bool(verb.batch)
    return "\n\n".join(filter(None, [*parts, f"Shared: {', '.join(others)}.{batch}"]))


def text():
    groups = (f"### {name}\n\n{table(options)}" for name, options in GROUPS.items())
    return "\n\n".join([HEAD.strip(), *map(section, VERBS), "## Shared options", *groups]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(text(), "utf-8")
