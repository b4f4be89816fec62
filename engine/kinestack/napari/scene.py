"""The viewer's layers, as the panel reads and changes them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.errors import InputError
from kinestack.io import Stack
from kinestack.napari import layers, plots
from kinestack.napari.layers import PART, PATH, SHOWN, Layer, Shown
from kinestack.report.panels import bounding_box

_FILLED = 0.95
"""The share of its cell's width or height that a map takes, as in napari's own fit."""
_CAPTION = {"font_size": 8, "color": "white", "box": True}
_COLOUR_BAR = _CAPTION | {
    "font_size": 6,
    "size": (10, 80),
    "tick_length": 3,
    "position": "bottom_right",
}


class Scene:
    """The recordings, maps and drawn regions of a napari viewer."""

    def __init__(self, viewer: Any) -> None:
        self.viewer = viewer
        self._shapes: Any = None
        viewer.canvas.grid.events.enabled.connect(self._suit_grid)

    def recordings(self) -> list[Any]:
        """Return the image layers that are no maps, whichever plugin has opened them."""
        images = (layer for layer in self.viewer.layers if hasattr(layer, "rgb"))
        return [layer for layer in images if SHOWN not in layer.metadata and layer.ndim <= 3]

    def recording_of(self, layer: Any) -> Any:
        """Return a layer's path if it has been opened here, and otherwise its array."""
        if PATH in layer.metadata and isinstance(layer.data, Stack):
            return layer.metadata[PATH]
        data = layer.data[0] if layer.multiscale else layer.data
        return data[None] if layer.ndim == 2 else data

    def frame_shape(self, layer: Any) -> tuple[int, ...]:
        """Return the rows and columns of a recording's layer."""
        return tuple(map(int, layer.level_shapes[0][-2:]))

    def layers_of(self, shown: Shown) -> dict[str, Any]:
        """Return the layers that show a result, by their part of it."""
        own = (layer for layer in self.viewer.layers if layer.metadata.get(SHOWN) is shown)
        return {layer.metadata[PART]: layer for layer in own}

    def add(self, found: list[Layer]) -> None:
        """Add layers to the viewer."""
        for data, keywords, kind in found:
            getattr(self.viewer, f"add_{kind}")(data, **keywords)

    def show(self, shown: Shown, recording: Any = None, *, is_new: bool = False) -> None:
        """Bring a result's layers up to date, and lay them over the layer of their `recording`.

        A layer that the user has removed comes back only if the result `is_new`.
        """
        present = self.layers_of(shown)
        for data, keywords, kind in layers.of_result(shown):
            if recording is not None:
                keywords["translate"] *= recording.scale[-2:]
                keywords["translate"] += recording.translate[-2:]
                keywords["scale"] *= recording.scale[-2:]
            if (layer := present.pop(keywords["metadata"][PART], None)) is not None:
                layer.data = data
                layer.reset_contrast_limits_range()
                for name in ("name", "contrast_limits", "scale", "translate"):
                    setattr(layer, name, keywords[name])
            elif is_new:
                self.add([(data, keywords, kind)])
        for outdated in present.values():
            self.viewer.layers.remove(outdated)

    def arrange(self, shown: Shown, *, side_by_side: bool) -> None:
        """Show the layers in a grid or over each other, and zoom in on a result's pixels."""
        self.viewer.canvas.grid.enabled = side_by_side
        self._suit_grid()
        self.viewer.fit_to_view()
        if not (maps := list(self.layers_of(shown).values())) or self.viewer.dims.ndisplay == 3:
            return
        box = bounding_box(shown.result.mask)
        ends = [span.indices(size)[:2] for span, size in zip(box, maps[0].data.shape, strict=True)]
        low, high = (np.array(maps[0].data_to_world(corner - 0.5)) for corner in np.transpose(ends))
        cell = self.viewer.canvas.viewbox_size(self.viewer.layers)
        camera = self.viewer.scene.camera
        camera.center = tuple((low + high) / 2)
        camera.zoom = _FILLED * (cell / np.abs(high - low)).min()

    @property
    def is_grid(self) -> bool:
        """Whether the layers lie side by side."""
        return bool(self.viewer.canvas.grid.enabled)

    def _suit_grid(self, event: Any = None) -> None:
        """In a grid each map needs its name and scale, and the shapes would take a cell."""
        for layer in self.viewer.layers:
            if SHOWN in layer.metadata:
                layer.name_overlay.update(_CAPTION | {"visible": self.is_grid})
                if hasattr(layer, "colorbar"):
                    layer.colorbar.update(_COLOUR_BAR | {"visible": self.is_grid})
            elif layer is self._shapes:
                layer.visible = not self.is_grid

    def begin_drawing(self, recording: Any, changed: Callable[[], object]) -> None:
        """Put the layer of regions on top, ready for a rectangle. `changed` hears of each edit."""
        stack = self.viewer.layers
        if self._shapes not in stack:
            self._shapes = self.viewer.add_shapes(name="regions", ndim=2, face_color="transparent")
            self._shapes.events.data.connect(lambda _: changed())
        self._lay_over(recording)
        self._shapes.selected_data = set()
        self._shapes.current_edge_width = max(self.frame_shape(recording)) / 200
        self._shapes.current_edge_color = plots.colour_of(self._shapes.nshapes)
        self._shapes.opacity = 1
        stack.move(stack.index(self._shapes), len(stack))
        stack.selection.active = self._shapes
        self._shapes.mode = "add_rectangle"

    @property
    def has_regions(self) -> bool:
        """Whether any shape has been drawn."""
        return self._shapes in self.viewer.layers and self._shapes.nshapes > 0

    def regions(self, recording: Any) -> dict[str, NDArray[np.bool_]]:
        """Return the recording's pixels in each shape, and colour the shapes as their curves."""
        shapes = self._shapes
        self._lay_over(recording)
        shapes.edge_color = [plots.colour_of(number) for number in range(shapes.nshapes)]
        masks = shapes.to_masks(self.frame_shape(recording))
        regions = {str(number): mask for number, mask in enumerate(masks, 1)}
        for name, mask in regions.items():
            if not mask.any():
                raise InputError(f"the region {name} lies outside the frame; move or delete it")
        return regions

    def _lay_over(self, recording: Any) -> None:
        """Make the shapes count in the recording's pixels."""
        self._shapes.scale = recording.scale[-2:]
        self._shapes.translate = recording.translate[-2:]
