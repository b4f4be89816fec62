"""The report of the change between two recordings."""

from kinestack.report import Section
from kinestack.speckle import checks_page as checks
from kinestack.speckle.classes import component_figures, map_figures, page
from kinestack.speckle.classes.comparison import Comparison
from kinestack.verbs import Summary

MAPS = page.MAPS + [f"{a}{dot}change-{b}" for a, dot, b in (n.rpartition(".") for n in page.MAPS)]

_SHARED = (
    "Each recording has its own PCA. Both use the same pixels and the same class limits, "
    "which, unless given, are those found before. The maps are after − before."
)


def measure(result: Comparison) -> Summary:
    sides = {"before": result.before, "after": result.after}
    facts = page.facts(result.before)
    facts.pop("spectrum of P1", None)
    if shown := map_figures.leading(result):
        facts[f"change in {shown}"] = ", ".join(
            f"{change / before:+.1%} in {sequence}"
            for sequence, _, before, _, change, *_ in map_figures.changes(result, shown).rows
            if before
        )
    earlier, later = (checks.facts(s.checks, len(s.pca.eigenvalues)) for s in sides.values())
    for name, text in earlier.items():
        facts[name] = text if text == later[name] else f"{text} before; {later[name]} after"
    warnings = [
        f"{name.capitalize()}: {text}"
        for name, side in sides.items()
        for text in checks.warnings(side.checks)
    ]
    values = {name: page.measure(side).values for name, side in sides.items()}
    return Summary(facts, values, (*warnings, *result.notes), title="Change in dynamic speckle")


def draw(result: Comparison) -> list[Section]:
    sides = {"before": result.before, "after": result.after}
    frames = {f"first frame {name}": side.exhibits.get("frame") for name, side in sides.items()}
    maps = []
    if map_figures.leading(result):
        changes = [*map_figures.grid(result), map_figures.changes(result)]
        maps = [
            Section("Before and after", map_figures.side_by_side(result)),
            Section("Change in activity", changes),
        ]
    return [
        *component_figures.pixels_used("Recordings", frames, result.mask),
        Section("Classes", page.classes(sides)),
        *maps,
        Section("Method", [*page.method(result.before), _SHARED]),
    ]
