"""The report of a stack's optical flow."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.flow.colours import full_speed, to_colours
from kinestack.flow.motion import Motion
from kinestack.flow.pooling import Features
from kinestack.report import Panel, plots
from kinestack.report.page import Figure, Section, Table
from kinestack.report.panels import robust_limits, strip
from kinestack.verbs import Measurement, Summary

MAPS = ("speed", "divergence", "curl")
BOUNDS = ("first_field", "stop_field", "top", "bottom", "left", "right")

_PICTURES = {"left": 0.01, "right": 0.99, "bottom": 0.02, "wspace": 0.06}
_ARROWS = 22


def measure(motion: Motion) -> Summary:
    shown, method, count = motion.exhibits, motion.parameters["method"], len(motion.speeds)
    valid = np.ones(count) if motion.valid is None else motion.valid
    speed = float(np.nansum(motion.speeds * valid) / valid.sum()) if valid.any() else None
    interval = motion.parameters.get("interval", 1 / shown["fps"] if shown.get("fps") else None)
    sizes = set(motion.parameters.get("pixel_size_um") or ())
    millimetres = sizes.pop() / 1000 if len(sizes) == 1 else None
    speeds = {}
    if speed is not None:
        speeds["pixels a frame"] = speed
        if interval or millimetres:
            unit = f"{'mm' if millimetres else 'pixels'} a {'second' if interval else 'frame'}"
            speeds[unit] = speed * (millimetres or 1) / (interval or 1)
    facts = {
        "fields": "{} of {}×{} pixels, by {}".format(count, *motion.speed.shape, method),
        "mean speed": ", ".join(f"{value:.3g} {unit}" for unit, value in speeds.items())
        or "not resolved, since the motion was lost",
    }
    if motion.valid is not None and method != "normal":
        facts["valid"] = f"{valid.mean():.1%} of the vectors"
    if "file" in shown:
        facts["flow"] = shown["file"] + " onwards" * shown["file"].endswith(".flo")
    values = {"method": method, "fields": count, "mean_speed": speed}
    values["mean_speed_mm_per_s"] = speeds.get("mm a second")
    values["valid_share"] = float(valid.mean())
    values |= {name: shown.get(name) for name in ("fps", "fps_source", "file", "colour_limit")}
    return Summary(facts, values, title="Optical flow")


def measurements(motion: Motion) -> list[Measurement]:
    values = measure(motion).values
    found = [Measurement("mean speed", values["mean_speed"], "pixels a frame")]
    if (speed := values["mean_speed_mm_per_s"]) is not None:
        found.insert(0, Measurement("speed", speed, "mm/s"))
    return [*found, Measurement("valid share", values["valid_share"])]


def panels(motion: Motion) -> list[Panel]:
    turning = {"divergence": motion.divergence, "curl": motion.curl}
    return [
        Panel("mean speed", motion.speed, key="speed", unit="pixels a frame"),
        *(Panel(n, image, robust_limits(image, True), key=n) for n, image in turning.items()),
    ]


def draw(motion: Motion) -> list[Section]:
    shown = motion.exhibits
    # On a scale of its own, the noise of one would look as strong as the other.
    both = {"divergence": motion.divergence, "curl": motion.curl}
    ends = [robust_limits(image, True) for image in both.values() if image.any()]
    widest = max(filter(None, ends), key=lambda limits: limits[1], default=None)
    turning = [Panel(name, image, widest, key=name) for name, image in both.items()]
    maps = [
        _mean_flow(motion, shown.get("frame")),
        Figure(
            "speed",
            strip([Panel("mean speed", motion.speed, key="speed")], side=900),
            "The mean length of each pixel's vectors, in pixels a frame.",
        ),
        Figure(
            "divergence_curl",
            strip(turning, "RdBu_r", centred=True, side=900),
            "Means, per frame, on one scale. Red is spreading, and turning clockwise. Detail is "
            "shown as far as it stands out from the noise.",
        ),
    ]
    stride = 1 + motion.parameters.get("pairs", False)
    fields = [_fields(shown["fields"], shown["colour_limit"], stride)] if "fields" in shown else []
    if len(motion.speeds) > 1:
        fields.append(_speeds(motion))
    return [
        *([Section("Fields", fields)] if fields else []),
        Section("Mean motion", maps),
        Section("Features", [_features(motion.features)]),
    ]


def _speeds(motion: Motion) -> Figure:
    with plots.plot(1, height=2) as drawn:
        axes = drawn.axes[0]
        axes.plot(motion.speeds, ".-" if len(motion.speeds) < 100 else "-", color=plots.BLUE)
        axes.set(
            xlabel="field (pair of frames)",
            ylabel="pixels a frame",
            ylim=(0, 1.1 * np.nan_to_num(motion.speeds).max() or 1),
        )
        axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    caption = "Each field's mean speed. A gap is a field whose motion was lost, as at a cut."
    return Figure("speed_in_time", drawn.image, caption)


def _fields(fields: dict[str, NDArray[Any]], limit: float, stride: int) -> Figure:
    height = plots.height_for(next(iter(fields.values())), 6.8 / (len(fields) + 0.5))
    with plots.plot(*[1] * len(fields), 0.5, height=height, **_PICTURES) as drawn:
        for axes, (place, field) in zip(drawn.axes, fields.items(), strict=False):
            first = int(place) * stride
            plots.show(axes, to_colours(field, limit), f"frames {first} to {first + 1}")
        _wheel(drawn.axes[-1], limit)
    caption = (
        "Hue is direction, as on the wheel, whose rim is that many pixels a frame. Black is lost "
        "or masked."
    )
    return Figure("fields", drawn.image, caption)


def _wheel(axes: Any, limit: float) -> None:
    y, x = np.mgrid[-1:1:301j, -1:1:301j]
    inside = np.hypot(x, y)[..., None] <= 1
    plots.show(axes, to_colours(np.stack([x, y], axis=-1) * inside, 1), f"{limit:.3g} px")
    axes.set_frame_on(False)


def _mean_flow(motion: Motion, frame: NDArray[Any] | None) -> Figure:
    title, frame = ("mean speed", motion.speed) if frame is None else ("first frame", frame)
    limit, step = full_speed(motion.flow), max(2, max(frame.shape) // _ARROWS)
    y, x = np.mgrid[step // 2 : frame.shape[0] : step, step // 2 : frame.shape[1] : step]
    with plots.plot(1, 1, 0.35, height=plots.height_for(frame, 2.8), **_PICTURES) as drawn:
        plots.show(drawn.axes[0], frame, title, cmap="gray")
        u, v = np.moveaxis(motion.flow[y, x], -1, 0)
        arrows = {"angles": "xy", "scale_units": "xy", "scale": limit / step / 1.4, "minlength": 0}
        drawn.axes[0].quiver(x, y, u, v, color=plots.ORANGE, width=0.005, **arrows)
        plots.show(drawn.axes[1], to_colours(motion.flow, limit), "mean flow")
        _wheel(drawn.axes[2], limit)
    return Figure("mean_flow", drawn.image, "The mean of all fields, as arrows and as colour.")


def _features(features: Features) -> Table:
    extras = {"direction": features.direction, "valid": features.valid}
    columns = {name: column for name, column in extras.items() if column is not None}
    parts = (
        features.bounds.reshape(-1, 6),
        features.values,
        np.stack(list(columns.values()), axis=1),
    )
    rows = [[*a, *b, *c] for a, b, c in zip(*(part.tolist() for part in parts), strict=True)]
    caption = (
        "Each block's features, in pixels and frames; its direction in degrees; and its share of "
        "valid vectors."
    )
    return Table("features", [*BOUNDS, *features.names, *columns], rows, caption, len(rows) > 20)
