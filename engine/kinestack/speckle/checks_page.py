"""The recording checks, as they head a report."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kinestack.io.reader import listing
from kinestack.pca import PrincipalComponents
from kinestack.quality.checks import Checks
from kinestack.report import plots, style
from kinestack.report.page import Figure, Section, Table


def facts(checks: Checks | None, frames: int | None) -> dict[str, str]:
    """Return a line on each check. Without a number of `frames`, those about time are left out."""
    if checks is None:
        return {}
    grain, size = "not found", style.current().pixel_size
    if checks.grain is not None:
        grain = f"{checks.grain:.1f} pixels"
        if size is not None:
            grain += f", {float(format(checks.grain * np.mean(size), '.2g')):g} µm"
    shake = f"up to {checks.shake:.2f} pixels a frame" if checks.shake else "none seen"
    if checks.shifts is not None:
        shake = f"up to {np.hypot(*checks.shifts.T).max():.2f} pixels removed; then {shake}"
    found = {
        "saturated": _by_channel(checks.saturated),
        "underexposed": "undefined" if checks.flicker is None else _by_channel(checks.underexposed),
        "repeated frames": f"{len(checks.duplicates)}",
        "flicker": "undefined" if checks.flicker is None else f"{checks.flicker:.2%}",
        "grain width": grain,
        "shake": shake,
        "lossy coding": checks.lossy_coding or "none known",
    }
    skipped = () if frames else ("repeated frames", "flicker", "shake")
    return {name: text for name, text in found.items() if name not in skipped}


def values(checks: Checks) -> dict[str, Any]:
    """The checks for programs."""
    plain = {k: v for k, v in checks.contents().items() if k not in ("saturation", "shifts")}
    return plain | {"duplicates": len(checks.duplicates), "warnings": list(checks.warnings)}


def warnings(checks: Checks | None) -> tuple[str, ...]:
    return () if checks is None else checks.warnings


def section(checks: Checks | None, model: PrincipalComponents) -> list[Section]:
    """The frames in time: a table always, and a figure where there is something to see."""
    if checks is None:
        return []
    count = model.frame_count
    # In the order of a saved result, so that the sums are rounded as they are for that.
    model = replace(model, eigenvectors=np.ascontiguousarray(model.eigenvectors))
    numbers = np.arange(count) if model.flaws is None else model.flaws.frames
    left_out = np.setdiff1d(np.arange(numbers[-1]), numbers)
    columns: dict[str, Sequence[Any]] = {
        "frame": numbers.tolist(),
        "mean": model.frame_means.tolist(),
        "sd of step": [None, *np.sqrt(model.step_variances).tolist()],
    }
    if checks.shifts is not None:
        columns["shift down"], columns["shift right"] = checks.shifts[numbers].T.tolist()
    rows = list(zip(*columns.values(), strict=True))
    table = Table("frames", list(columns), rows, "Every frame that was used", folded=True)
    flickers = any("flickers" in text for text in checks.warnings)
    if not (len(left_out) or flickers or checks.shake or checks.shifts is not None):
        return [Section("Frames", [table])]

    with plots.plot(*[1] * (2 if checks.shifts is None else 3), height=2.0) as drawn:
        means, steps, *rest = drawn.axes
        means.plot(numbers, columns["mean"], color=plots.INK, linewidth=0.6)
        sizes = np.array(columns["sd of step"], float)
        steps.plot(numbers, sizes, color=plots.INK, linewidth=0.6)
        steps.plot(left_out, 0 * left_out, "o", ms=2.5, mew=0, color=plots.RED, clip_on=False)
        means.set(ylabel="frame mean")
        steps.set(ylabel="sd of step", ylim=(0, None))
        for axes in rest:
            for name, colour in (("down", plots.BLUE), ("right", plots.ORANGE)):
                axes.plot(
                    numbers, columns[f"shift {name}"], color=colour, linewidth=0.6, label=name
                )
            axes.set(ylabel="shake removed (pixels)")
            axes.legend(loc="lower center", bbox_to_anchor=(0.5, 0.97), ncols=2)
        for axes in drawn.axes:
            axes.set(xlabel="frame", xlim=(0, numbers[-1]))
    caption = "Each frame's mean, and how much it differs from the one before, in grey levels."
    if len(left_out):
        caption += f" Dots are the frames that were left out: {listing(list(map(str, left_out)))}."
    return [Section("Frames", [Figure("frames", drawn.image, caption), table])]


def _by_channel(shares: dict[str, float]) -> str:
    if list(shares) == ["grey"]:
        return f"{shares['grey']:.2%} of the samples"
    return ", ".join(f"{share:.2%} in {name}" for name, share in shares.items())
