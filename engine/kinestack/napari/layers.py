"""Recordings and results in the form that napari makes layers of."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kinestack.errors import InputError
from kinestack.io import Stack
from kinestack.report.arrays import parts
from kinestack.report.panel import MISSING
from kinestack.report.panels import robust_limits, unmarked
from kinestack.report.plots import colour_map
from kinestack.speckle.classes import map_figures
from kinestack.speckle.classes.analysis import Analysis, label
from kinestack.speckle.classes.comparison import Comparison
from kinestack.speckle.descriptors.findings import from_zero, share_of_noise
from kinestack.speckle.descriptors.meanings import MEANINGS
from kinestack.speckle.noise import MOSTLY_NOISE
from kinestack.speckle.options import DECORRELATION
from kinestack.verbs.values import Span

Layer: TypeAlias = tuple[Any, dict[str, Any], str]
"""The data, the keywords and the type of a layer."""

PATH, SHOWN, PART = "kinestack path", "kinestack result", "kinestack part"
"""The keys of a layer's metadata: a recording's path, a `Shown`, and which of its layers it is."""

_AXES = "frame", "row", "column"
_LEAST_SIDE = 16
_NO_MAPS = {"checks", "regions", "pca", "time_scales", "features", "curves", "saturated", "mask"}


@dataclass(eq=False)
class Shown:
    """A result in the viewer. Its layers share this, and follow when it changes."""

    result: Any
    name: str
    is_saved: bool = False
    """Whether it came from a file, so that its recording is not known to be open."""
    descriptor: str = ""
    """The one that is mapped for each class of a speckle analysis; the leading one by default."""
    frame_shape: tuple[int, ...] = (0, 0)
    """That of the whole recording, if it is known. A roi may count from its far edges."""

    @property
    def descriptors(self) -> list[str]:
        """The descriptors to choose from, with the one that shows activity best first."""
        if not isinstance(self.result, Analysis | Comparison):
            return []
        mapped = self.result.maps["original"]
        return [name for name in MEANINGS if name in mapped and name != DECORRELATION]

    @property
    def chosen(self) -> str:
        """The descriptor that is mapped; empty if there is none to choose."""
        names = self.descriptors
        return self.descriptor if self.descriptor in names else next(iter(names), "")


def of_recording(stack: Stack, path: Path | list[Path]) -> Layer:
    """Return a layer that reads each frame as it is shown."""
    if stack.dtype.kind == "c":
        raise InputError(f"{stack.source} holds complex numbers, which napari cannot show")
    # The first frame may be blank, and napari would search frames all over the file.
    frames = stack[:3]
    keywords = {
        "name": (path[0] if isinstance(path, list) else path).name,
        "rgb": False,
        "axis_labels": _AXES,
        "contrast_limits": robust_limits(frames.reshape(-1, frames.shape[2])) or (0, 1),
        "metadata": {PATH: path},
    }
    return stack, keywords, "image"


def of_result(shown: Shown) -> list[Layer]:
    """Return a result's maps, each where it lies in the whole frame. The last one leads."""
    result = shown.result
    is_speckle = isinstance(result, Analysis | Comparison)
    found = _of_classes(shown) if is_speckle else _of_arrays(result)
    if not found:
        raise InputError(f"{shown.name} is a result without maps; see its report.html")
    layers = []
    for part, (image, keywords, kind) in found.items():
        keywords["name"] = f"{keywords['name']} · {shown.name}"
        keywords["axis_labels"] = _AXES[-image.ndim :]
        keywords["metadata"] = {SHOWN: shown, PART: part}
        layers.append((image, keywords | _placement(shown, image), kind))
    return layers


def _of_classes(shown: Shown) -> dict[str, Layer]:
    """Return one layer for each sequence. One for each of their forty maps would bury them."""
    result, name = shown.result, shown.chosen
    is_change, marked = isinstance(result, Comparison), map_figures.saturated(result)
    original, found = result.maps["original"], {}
    for sequence, maps in result.maps.items() if name else ():
        title = f"{sequence} {name}"
        if sequence in result.classes:
            title += f", {label(result.classes[sequence])}"
        share = map_figures.noise_share(result, sequence, name)
        if not maps:
            title += ", not mapped"
        elif share is not None and share > MOSTLY_NOISE:
            title += f", {share_of_noise(share, map_figures.noisier(result, sequence, name).noise)}"
        image = unmarked(maps[name], marked) if maps else np.full_like(original[name], np.nan)
        found[sequence] = _map(image, title, is_change)
    if DECORRELATION in original:
        image = unmarked(original[DECORRELATION], marked)
        found[DECORRELATION] = _map(image, DECORRELATION, is_change)
    return found


def _of_arrays(result: Any) -> dict[str, Layer]:
    """Return a layer for each array that is an image, or a stack of images."""
    marked = getattr(result, "saturated", None)
    marked = marked if getattr(marked, "ndim", 0) == 2 else None
    shape = getattr(result.exhibits.get("frame") if marked is None else marked, "shape", None)
    found: dict[str, Layer] = {}
    for place, array in parts(result):
        if getattr(array, "ndim", 0) not in (2, 3) or array.dtype.kind not in "buif":
            continue
        is_frame = array.shape[-2:] == shape
        is_image = is_frame or min(array.shape[-2:]) >= _LEAST_SIDE
        if not is_image or _NO_MAPS.intersection(place.split("-")):
            continue
        name = place.removeprefix("maps-").replace("-", " ").replace("_", " ")
        if "label" in name and array.dtype.kind != "f":
            found[place] = array, {"name": name}, "labels"
        else:
            is_marked = array.dtype.kind == "f" and array.shape[-2:] == getattr(
                marked, "shape", None
            )
            found[place] = _map(unmarked(array, marked) if is_marked else array, name)
    # Flow is what speckle contrast is measured for.
    return dict(sorted(found.items(), key=lambda item: item[0] == "maps-flow"))


def _map(image: NDArray[Any], name: str, is_change: bool = False) -> Layer:
    image = image.view(np.uint8) if image.dtype == bool else image
    limits = robust_limits(image.reshape(-1, image.shape[-1]), centred=is_change)
    keywords = {
        "name": "Δ " * is_change + name,
        "rgb": False,
        "colormap": _colours("RdBu_r" if is_change else "viridis"),
        "contrast_limits": (limits if is_change else from_zero(name, limits)) or (0, 1),
    }
    return image, keywords, "image"


def _colours(name: str) -> dict[str, Any]:
    """Return the reports' colours. A missing pixel is grey, where napari shows the layer below."""
    colours = colour_map(name)(np.arange(256))
    return {"name": f"{name}, grey NaN", "colors": colours, "nan_color": np.divide(MISSING, 255)}


def _placement(shown: Shown, image: NDArray[Any]) -> dict[str, NDArray[np.float64]]:
    """Return the scale and the offset that lay an image over the frames that it was made of."""
    result = shown.result
    frames = Span().parse(result.parameters.get("frames", ":"))
    spans = map(Span().parse, result.parameters.get("roi", (":", ":")))
    scale, offset = [], []
    if image.ndim == 3:
        # Each map of a movie stands at the middle of its window.
        step, length = (result.parameters.get(name, 1) for name in ("step", "window"))
        step, length = (step, length) if hasattr(result, "starts") else (1, 1)
        scale.append(float(step * (frames.step or 1)))
        offset.append(max(frames.start or 0, 0) + (length - 1) / 2 * (frames.step or 1))
    for span, size in zip(spans, shown.frame_shape, strict=True):
        start = span.start or 0
        scale.append(float(span.step or 1))
        offset.append(float(max(start + size, 0) if start < 0 else start))
    return {"scale": np.array(scale), "translate": np.array(offset)}
