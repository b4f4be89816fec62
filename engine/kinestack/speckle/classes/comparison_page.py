"""The report of the change between two recordings."""

from kinestack.report import Section
from kinestack.speckle import checks_page as checks
from kinestack.speckle import levels_page
from kinestack.speckle.classes import component_figures, map_figures, page
from kinestack.speckle.classes.comparison import Comparison
from kinestack.speckle.descriptors import findings
from kinestack.speckle.noise import MOSTLY_NOISE
from kinestack.speckle.options import DECORRELATION
from kinestack.verbs import Summary

MAPS = page.MAPS + [f"{a}{dot}change-{b}" for a, dot, b in (n.rpartition(".") for n in page.MAPS)]

_SHARED = (
    "Each recording has its own PCA. Both use the same pixels and the same class limits, "
    "which, unless given, are those found before. The maps are after − before."
)


def measure(result: Comparison) -> Summary:
    sides = {"before": result.before, "after": result.after}
    facts = page.facts(result.before)
    for own in ("spectrum of P1", "measured bands"):
        facts.pop(own, None)
    for text in findings.noise_facts(result.after.noise).values():
        facts["camera noise"] += f" before; {text} after"
    if shown := map_figures.leading(result):
        facts[f"change in {shown}"] = ", ".join(
            f"none is claimed in {sequence} (noise)"
            if (map_figures.noise_share(result, sequence, shown) or 0) > MOSTLY_NOISE
            else f"{change / before:+.1%} in {sequence}"
            for sequence, _, before, _, change, *_ in map_figures.changes(result, shown).rows
            if before
        )
    facts |= levels_page.facts(result.levels, label="change in ")
    earlier, later = (checks.facts(s.checks, s.pca.frame_count) for s in sides.values())
    for name, text in earlier.items():
        facts[name] = text if text == later[name] else f"{text} before; {later[name]} after"
    warnings = [
        f"{name.capitalize()}: {text}"
        for name, side in sides.items()
        for text in checks.warnings(side.checks)
    ]
    values = {name: page.measure(side).values for name, side in sides.items()}
    if result.levels is not None:
        values["change"] = {"levels": levels_page.values(result.levels)}
    notes, title = (*warnings, *result.notes), "Change in dynamic speckle"
    return Summary(facts, values, notes, title=title, finding=_finding(result))


def _finding(result: Comparison) -> str:
    text, names = "", result.maps["original"]
    if DECORRELATION in names:
        change = findings.block_mean(names[DECORRELATION], map_figures.saturated(result))
        before, after = map(page.mean_decorrelation, (result.before, result.after))
        text = findings.NOT_RESOLVED
        if change and before and after:
            way = "speeds up" if change.value > 0 else "slows down"
            way = (
                way if change.is_significant else "shows no significant change of pace on the whole"
            )
            faster = result.after if change.value > 0 else result.before
            if faster.noise is not None and faster.noise.hides_motion:
                way = "changes too little for lossy coding to show a change of pace"
            first, last = (findings.rate(side.value) for side in (before, after))
            text = (
                f"The speckle {way}: decorrelation is {first} per frame before, and {last} after."
            )
    shares = ((name, map_figures.noise_share(result, "original", name) or 0) for name in names)
    if noisy := findings.noisy_descriptors(
        shares, map_figures.noisier(result, "original", "avd").noise
    ):
        text += (
            f"{noisy.removesuffix('.')} in one recording or both, so no change is claimed there."
        )
    return text.strip()


def draw(result: Comparison) -> list[Section]:
    sides = {"before": result.before, "after": result.after}
    frames = {f"first frame {name}": side.exhibits.get("frame") for name, side in sides.items()}
    leading = map_figures.decorrelation(result)
    maps = [Section("Decorrelation", leading)] if leading else []
    if map_figures.leading(result):
        maps.append(Section("Before and after", map_figures.side_by_side(result)))
    if result.maps["original"]:
        changes = [*map_figures.grid(result), map_figures.changes(result)]
        maps.append(Section("Change in activity", changes))
    return [
        *maps[:1],
        *levels_page.section(result),
        *component_figures.pixels_used("Recordings", frames, result.mask),
        Section("Classes", page.classes(sides)),
        *maps[1:],
        Section("Method", [*page.method(result.before), _SHARED]),
    ]
