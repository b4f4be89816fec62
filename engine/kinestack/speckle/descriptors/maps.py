"""Activity maps of a stack and of its filtered sequences, all in one pass over the pixels."""

from dataclasses import replace

import numpy as np

from kinestack import backend
from kinestack.backend import Array, host
from kinestack.execution import Context, MapStep, Source, Tile, map_tiles
from kinestack.pca import PrincipalComponents
from kinestack.pca.pixels import ValidPixels
from kinestack.pca.projection import Centring, Real, temporal_centre
from kinestack.speckle.descriptors.decorrelation import Camera, Lags, decorrelation_maps
from kinestack.speckle.descriptors.request import Request
from kinestack.speckle.descriptors.windows import Windows
from kinestack.speckle.options import DECORRELATION, DESCRIPTORS, EXTRA_DESCRIPTORS
from kinestack_kernels import activity, sorting
from kinestack_kernels.activity_sums import Sort, sum_over_time

_FLOAT32_FRAMES = 4096
"""Sums over more frames than this are kept in float64."""
_STILL = "still"


class _Filters:
    """The matrices that split a tile into classes of components.

    The sequences come out with no mean over time; the last rows of `analysis` give those means.
    The largest class has no synthesis matrix, as it is what the others leave. So has one that goes
    beyond the components that the model holds, which counts as the largest. Components before
    the first class are the `_STILL` picture, which counts only towards the mean of P1.
    """

    def __init__(self, model: PrincipalComponents, classes: dict[str, range], real: Real) -> None:
        self.centring = Centring(model.frame_means, real)
        self.flicker = (model.frame_means - model.frame_means.mean()).astype(real)
        held = model.component_count
        sizes = {name: (ranks.stop > held, len(ranks)) for name, ranks in classes.items()}
        self.largest = max(reversed(classes), key=sizes.__getitem__)
        still = range(next(iter(classes.values())).start)
        parts = classes | ({_STILL: still} if still else {})
        bases = {name: model.eigenvectors[:, r.start : r.stop] for name, r in parts.items()}
        others = [name for name in parts if name != self.largest]
        levels = model.eigenvectors.mean(axis=0)
        lit = [slice(0 if name == "P1" else r.start, r.stop) for name, r in classes.items()]
        # All components together give the plain mean, of which this much is not held.
        rest = 1 / model.frame_count - model.eigenvectors @ levels
        means = [
            (model.eigenvectors[:, ranks] @ levels[ranks] + rest * (ranks.stop > held))[None]
            for ranks in lit
        ]
        self.analysis = self.centring.on_rows(*(bases[name].T for name in others), *means)
        self.mean_row = {name: index - len(classes) for index, name in enumerate(classes)}
        self.synthesis = {
            name: (bases[name] - levels[parts[name].start : parts[name].stop]).astype(real, "C")
            for name in others
        }


class Original:
    """The original's maps need no PCA, so a device with time to spare can `make` them early."""

    def __init__(self, source: Source, pixels: ValidPixels, request: Request) -> None:
        self.source, self.pixels, self.request = source, pixels, request
        self.images: Array = None
        """(maps, pixels): those that were asked for, and the mean if it is not among them."""
        self.names = tuple(dict.fromkeys((*request.classic, "mean")))

    def make(self) -> None:
        """Unless it would cost another reading of the stack, or memory that the PCA needs."""
        source, context, (frames, height, width) = (
            self.source,
            self.source.context,
            self.source.shape,
        )
        held = 16 * len(self.names) * height * width + 48 * frames**2
        is_roomy = context.budget >= context.device.tile_bytes + held
        if self.request.classic and is_roomy and source.whole is not None:
            real = source.real_for_maps(self.pixels.real)
            step = _Activity(source, replace(self.request, descriptors=self.names), real)
            step.stage = "original's maps"
            images = context.hold_on_gpu(map_tiles(source, step, self.pixels.places))
            self.images = images.reshape(len(images), -1)


class _Activity(MapStep):
    stage = "activity maps"

    def __init__(
        self,
        source: Source,
        request: Request,
        real: Real,
        filters: _Filters | None = None,
        original: Original | None = None,
    ) -> None:
        frames, names = source.frame_count, request.classic
        self.request, self.real, self.filters = request, real, filters
        self.early = None if original is None else original.images
        self.light_row = 0 if original is None else original.names.index("mean")
        self.wide = real if frames <= _FLOAT32_FRAMES else np.float64
        self.unchanged = Centring(np.zeros(frames), real)
        self.network = sorting.network(frames) if "gd" in names else None
        weights = request.wgd_weights[: frames - 1]
        self.weights = np.array(weights + (0,) * (-len(weights) % activity.LAGS), real)

        sequences = ["original", *(filters.mean_row if filters else ())]
        self.outputs = self.classic_outputs = len(sequences) * len(names)
        self.lags = None
        if DECORRELATION in request.descriptors:
            self.lags = Lags(source.time_axis, Windows(1, frames, 1), self.wide)
            self.outputs += self.lags.outputs
        self.dtype = np.promote_types(source.dtype, np.float32)
        # Maps that were not asked for all go to one spare row at the end.
        self.slots = {
            sequence: np.array(
                [
                    i * len(names) + names.index(n) if n in names else self.outputs
                    for n in DESCRIPTORS + EXTRA_DESCRIPTORS
                ],
                np.int32,
            )
            for i, sequence in enumerate(sequences)
        }
        rows = (frames + 1) * (2 if filters else 1) + (len(filters.analysis) if filters else 0)
        self.pixel_bytes = rows * np.dtype(real).itemsize + 8 * (self.outputs + activity.SUMS + 3)
        self.pixel_bytes += source.history_bytes if source.dtype.kind == "u" else 0
        self.pixel_bytes += 0 if self.early is None else len(self.early) * self.early.itemsize
        self.pixel_bytes += self.lags.pixel_bytes if self.lags else 0
        self.fixed_bytes = 2 * filters.analysis.nbytes if filters else 0
        self.extras = sum(name in EXTRA_DESCRIPTORS for name in names)
        self.power = request.ptd_power if "ptd" in names else 3.0
        # Only the powers of 16-bit values, up to the fourth, are sure to fit in float32.
        self.extra_real = real if source.dtype.kind == "u" and self.power <= 4 else np.float64
        self.pixel_bytes += 8 * activity.EXTRA_SUMS * bool(self.extras)

    def __call__(self, tile: Tile) -> Array:
        maps = tile.rows("maps", self.outputs + 1, self.dtype)
        if self.lags is not None:
            self.lags(tile, maps, self.classic_outputs)
        if not self.classic_outputs:
            return maps[:-1]
        centre = temporal_centre(tile, self.real)
        if self.early is None:
            self._describe(tile, "original", self.unchanged.rows(tile, centre), centre, maps)
        else:
            early, count = self.early.take(tile.places, axis=1), len(self.request.classic)
            maps[:count], tile.rows("light", 1, self.wide)[0] = early[:count], early[self.light_row]
        if filters := self.filters:
            rest = filters.centring.rows(tile, centre)
            scores = tile.rows("scores", len(filters.analysis), self.real)
            tile.multiply(filters.analysis, rest, scores)
            first = 0
            for name, synthesis in filters.synthesis.items():
                rows = tile.rows("filtered", len(rest), self.real)
                tile.multiply(synthesis, scores[first : first + synthesis.shape[1]], rows[:-1])
                first += synthesis.shape[1]
                rest[:-1] -= rows[:-1]  # With out=rest[:-1], CuPy would first copy the input.
                if name != _STILL:
                    self._describe(tile, name, rows, scores[filters.mean_row[name]], maps)
            name = filters.largest
            self._describe(tile, name, rest, scores[filters.mean_row[name]], maps)
        return maps[:-1]

    def _describe(self, tile: Tile, sequence: str, rows: Array, level: Array, maps: Array) -> None:
        """Write one sequence's maps. `rows` is used up."""
        filters = None if sequence == "original" else self.filters
        real, request = self.real, self.request
        if self.extras:
            self._describe_extra(tile, sequence, rows, maps)
            if self.extras == len(request.classic):
                return
        sums = tile.rows("sums", activity.SUMS, self.wide)
        flicker = tile.constant(filters.flicker if filters else self.unchanged.shifts)
        weights = tile.constant(self.weights) if "wgd" in request.descriptors else None
        sort = self._sort(tile, rows if filters or tile.values.dtype.kind != "u" else tile.values)
        frame = request.lasca_frame
        tile.launch(sum_over_time, rows, tile.values, flicker, frame, weights, sort, sums, real)
        tile.launch(
            activity.finish,
            sums,
            len(tile.values),
            level,
            tile.rows("light", 1, self.wide)[0],
            filters.centring.level if filters else real(0),
            filters is not None,
            tile.constant(self.slots[sequence]),
            maps,
            self.wide,
        )

    def _sort(self, tile: Tile, rows: Array) -> Sort | None:
        if self.network is None:
            return None
        if rows.dtype.kind == "f":
            return Sort(rows, tile.table(self.network), self.real(np.inf))
        # Integers are narrower than their floats, so more of them are sorted at a time.
        keys = tile.rows("keys", len(rows) + 1, rows.dtype)
        keys[:-1] = rows
        return Sort(keys, tile.table(self.network), keys.dtype.type(np.iinfo(keys.dtype).max))

    def _describe_extra(self, tile: Tile, sequence: str, rows: Array, maps: Array) -> None:
        real, whole = self.extra_real, int(self.power) if self.power.is_integer() else 0
        sums = tile.rows("extra sums", activity.EXTRA_SUMS, np.float64)
        settings = real(self.power), real(self.request.mhi_threshold)
        tile.launch(activity.accumulate_extra, rows, *settings, sums, real, whole)
        slots = tile.constant(self.slots[sequence])[len(DESCRIPTORS) :]
        tile.launch(activity.finish_extra, sums, rows, slots, maps)


def activity_maps(
    source: Source,
    pixels: ValidPixels,
    request: Request,
    camera: Camera | None = None,
    model: PrincipalComponents | None = None,
    classes: dict[str, range] | None = None,
    original: Original | None = None,
) -> dict[str, dict[str, Array]]:
    """Maps by sequence and descriptor, where the input lives. An empty class has none.

    Only the original has ``decorrelation``, which needs the `camera`.
    """
    context, names = source.context, request.classic
    classes = classes or {}
    maps: dict[str, dict[str, Array]] = {name: {} for name in ("original", *classes)}
    if not request.descriptors:
        return maps
    real, filters = source.real_for_maps(pixels.real), None
    filled = {name: ranks for name, ranks in classes.items() if ranks}
    if model is not None and names and filled:
        real = model.precision_for(real, *filled.values())
        filters = _Filters(model, filled, real)
    step = _Activity(source, request, real, filters, original)
    images = map_tiles(source, step, pixels.places)

    images, moments = images[: step.classic_outputs], images[step.classic_outputs :]
    found: dict[str, Array] = {}
    if step.lags is not None:
        assert camera is not None
        decorrelation = decorrelation_maps(context, moments, step.lags, camera)
        found[DECORRELATION] = context.deliver(decorrelation[0])
    if "lasca" in names:
        _frames_to_contrast(
            context, images[names.index("lasca") :: len(names)], request, pixels.real
        )
    images = context.deliver(images)
    for i, sequence in enumerate(step.slots):
        maps[sequence] = {name: images[i * len(names) + j] for j, name in enumerate(names)}
    found |= maps["original"]
    return maps | {"original": {name: found[name] for name in request.descriptors}}


def _frames_to_contrast(context: Context, frames: Array, request: Request, real: Real) -> None:
    """Replace each frame by its local std over the local mean of the first, the original's."""
    size, (count, height, width) = request.lasca_window, frames.shape
    half, empty, home = size // 2, context.device.empty, backend.home_of(frames)
    # For each row: the padded frames, the kernel's five rows, and the frames on their way.
    row_bytes = (2 * count + 5) * (width + size) * np.dtype(real).itemsize
    room = min(context.budget // 2, 16 * context.device.tile_bytes)
    rows = max(1, min(height, room // row_bytes - size))
    padded = context.xp.full((count, rows + 2 * half, width + 2 * half), np.nan, real)
    work, contrast = empty((rows, 4, width), real), empty((rows, width), real)
    for top in range(0, height, rows):
        # The rows above this band hold contrasts by now; their values are in the last band.
        padded[:, :half] = padded[:, rows : rows + half].copy()
        padded[:, half:] = np.nan
        band = frames[:, top : top + rows + half]
        padded[:, half : half + band.shape[1], half : half + width] = context.device.put(band)
        for frame, image in zip(frames, padded, strict=True):
            arguments = image, padded[0], size, work, contrast, real
            context.launch(activity.window_contrast, rows, width, *arguments)
            frame[top : top + rows] = home.put(contrast[: height - top])
        host.release(frames)
