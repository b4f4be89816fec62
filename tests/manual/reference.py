"""The manual's reference for commands and functions: python -m tests.manual.reference"""

import importlib
import inspect
import pkgutil
from pathlib import Path

import kinestack as ks
from kinestack.app.batch.verbs import WORKERS
from kinestack.app.registry import VERBS
from kinestack.app.study.verbs import MEASURES
from kinestack.verbs import REQUIRED, shared

PAGE = Path(__file__).parents[2] / "docs" / "options.md"
FOLDER = PAGE.with_name("reference")
GROUPS = {
    "Reading": shared.READING,
    "Corrections": shared.CORRECTIONS,
    "Figures": shared.FIGURES,
    "Running": (*shared.RUNNING, shared.REPORT, shared.JSON, shared.SCHEDULER, WORKERS),
    "Studies": (MEASURES,),
}
HEAD = """# Options

This page lists each command with its own options, and then [the shared ones](#shared-options).
[Commands](commands.md#values) explains how values are written. To give an option to `ks.batch`,
write `_` for each `-` in its name.

<!-- Written by python -m tests.manual.reference, from the verbs' declarations. -->
"""
GUIDES = {
    "kinestack": "files batches studies results",
    "kinestack.backend": "embedding",
    "kinestack.flow": "flow",
    "kinestack.io": "files arrays time",
    "kinestack.learn": "learned-sound",
    "kinestack.magnify": "magnify",
    "kinestack.pca": "pca",
    "kinestack.pyramid": "pyramids",
    "kinestack.results": "results notebooks",
    "kinestack.sar": "sar",
    "kinestack.simulate": "",
    "kinestack.speckle": "speckle regions activity lsci histories recordings",
    "kinestack.tensor": "tensor volume-sets",
    "kinestack.texture": "texture",
    "kinestack.vibration": "vibration motion materials sound",
}
"""The modules that have a reference page, and the pages that explain each."""
CHOSEN = {
    "kinestack.backend": ["choose", "gpus", "pinned_results", "release_memory", "sharing_gpu"],
    "kinestack.results": ["Result", "flaws.Flaws"],
}
"""What users need of the modules that mostly serve the engine."""
RETURNED = ["app.batch.running.Batch", "app.batch.task.Entry", "app.study.running.Study"]
"""The classes that the top-level functions return."""
METHODS = {
    "Stack": "read, cropped, mapped, close",
    "Result": "save, report, plot, to_pandas, to_xarray, to_host",
}
"""What users need of the classes whose other methods serve the engine."""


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


def entries(module):
    """Return what a module's page documents, by its dotted path."""
    names = CHOSEN.get(module.__name__, module.__all__) + RETURNED * (module is ks)
    paths = (f"{module.__name__}.{name}" for name in names if not name.startswith("_"))
    found = {path: pkgutil.resolve_name(":".join(path.rsplit(".", 1))) for path in paths}
    return {path: thing for path, thing in found.items() if not inspect.ismodule(thing)}


def summary(thing):
    if isinstance(thing, tuple):
        return ", ".join(f"`{word}`" for word in thing)
    return " ".join(inspect.getdoc(thing).partition("\n\n")[0].split()).replace("|", "\\|")


def heading_of(thing):
    return "Classes" if inspect.isclass(thing) else "Functions" if callable(thing) else "Constants"


def directive(path):
    members = METHODS.get(path.rpartition(".")[2])
    options = f"\n    options: {{members: [{members}], inherited_members: true}}"
    return f"::: {path}{options if members else ''}"


def module_page(name):
    module = importlib.import_module(name)
    found = entries(module)
    guides = ", ".join(f"[{guide}](../{guide}.md)" for guide in GUIDES[name].split())
    parts = [
        f"# {name}",
        "<!-- Written by python -m tests.manual.reference, from the docstrings. -->",
        summary(module) + f" See also: {guides}." * bool(guides),
        "The built site shows each name in full below the table, as `help()` does in Python.",
    ]
    rows, details = ["| Name | Summary |", "|---|---|"], []
    for heading in ("Functions", "Classes", "Constants"):
        paths = [path for path, thing in found.items() if heading_of(thing) == heading]
        rows += [f"| `{path.rpartition('.')[2]}` | {summary(found[path])} |" for path in paths]
        details += [f"## {heading}", *map(directive, paths)] if paths else []
    return "\n\n".join([*parts, "\n".join(rows), *details]) + "\n"


def module_file(name):
    return FOLDER / f"{name.rpartition('.')[2]}.md"


if __name__ == "__main__":
    PAGE.write_text(text(), "utf-8")
    FOLDER.mkdir(exist_ok=True)
    for name in GUIDES:
        module_file(name).write_text(module_page(name), "utf-8")
