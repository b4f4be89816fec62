"""Boxes of a reference picture, found again in each frame. This code runs on the host alone.

Each box takes its own number of steps and searches, which no group of lanes could share. A box is
kept as one flat row, in which each of its own rows is `MARGIN` longer, so that all loops are long.
"""

from typing import Any

import numpy as np

from kinestack_kernels.compiler import Array, caching

MARGIN = 5
"""Interpolation takes two pixels before a box, and three after it."""
WEIGHTS, TEMPLATE, FILTERS = range(3)
"""The rows of a box's table. There is a filter for each unknown: two, or six for an affine map."""
POSE = 6
"""Right and down, and then the matrix that turns and stretches the box, less the identity."""
USUAL, BEST, UNCHECKED, EXTENT = range(POSE, POSE + 4)
"""A box remembers its pose, its usual and best likeness, when it searched and how far it went."""
STATES = POSE + 4

_ROUNDS = 12
_SETTLED = 5e-4
_NEAR = 1.5
"""A fit that goes further than this from its start, in pixels, may be on the wrong feature."""
_FADED = 0.75
_CHECK_EVERY = 16
_SURROUNDINGS = 14
"""The samples along each side of what is matched around a box."""
_FAST = {"nsz", "arcp", "contract", "reassoc"}


def _compiled(function: Any) -> Any:
    return caching.jit(function, fastmath=_FAST, error_model="numpy")


@_compiled
def _level(value: float, levels: Array) -> np.float32:
    """Return a pixel within the limits `levels`, as a share of their range. NaN stays NaN."""
    share = np.float32((value - levels[0]) * levels[1])
    return np.float32(-1) if share < -1 else np.float32(1) if share > 1 else share


@_compiled
def _lagrange(part: float) -> tuple[np.float32, ...]:
    """Return the weights of the points −2 to 3, at the place `part` from 0 to 1."""
    a, b, c, d, e, f = part + 2, part + 1, part, part - 1, part - 2, part - 3
    return (
        np.float32(b * c * d * e * f / -120),
        np.float32(a * c * d * e * f / 24),
        np.float32(a * b * d * e * f / -12),
        np.float32(a * b * c * e * f / 12),
        np.float32(a * b * c * d * f / -24),
        np.float32(a * b * c * d * e / 120),
    )


@_compiled
def _interpolate(values: Array, part: float, step: int, count: int, out: Array) -> None:
    a, b, c, d, e, f = _lagrange(part)
    one = np.uint64(step)
    two = one + one
    for index in range(count):
        i = np.uint64(index)
        out[i] = (a * values[i] + b * values[i + one] + c * values[i + two]) + (
            d * values[i + two + one] + e * values[i + two + two] + f * values[i + two + two + one]
        )


@_compiled
def _sample_shifted(frame: Array, levels: Array, box: Array, pose: Array, room: Array) -> bool:
    """Write the box at a shift to room[0], and return whether all of it lies in the frame."""
    top, left = int(np.floor(box[0] + pose[1])), int(np.floor(box[1] + pose[0]))
    height, stride = box[2], box[3] + MARGIN
    rows, columns = frame.shape
    first, window = left - 2, room[0]
    for y in range(height + MARGIN):
        row, start = np.uint64(min(max(top - 2 + y, 0), rows - 1)), np.uint64(y * stride)
        if first >= 0 and first + stride <= columns:
            for x in range(stride):
                value = frame[row, np.uint64(first) + np.uint64(x)]
                window[start + np.uint64(x)] = _level(value, levels)
        else:
            for x in range(stride):
                value = frame[row, min(max(first + x, 0), columns - 1)]
                window[start + np.uint64(x)] = _level(value, levels)
    count = height * stride
    _interpolate(window, box[0] + pose[1] - top, stride, count, room[1])
    _interpolate(room[1], box[1] + pose[0] - left, 1, count - MARGIN, window)
    return min(top, left) >= 1 and top + height + 1 < rows and left + box[3] + 1 < columns


@_compiled
def _place(box: Array, pose: Array, y: int, x: int) -> tuple[float, float]:
    """Return the row and the column of the frame at which a pixel of the box lies."""
    across, along = x - (box[3] - 1) / 2, y - (box[2] - 1) / 2
    row = box[0] + y + pose[1] + pose[4] * across + pose[5] * along
    return row, box[1] + x + pose[0] + pose[2] * across + pose[3] * along


@_compiled
def _sample_warped(frame: Array, levels: Array, box: Array, pose: Array, out: Array) -> None:
    rows, columns = frame.shape
    for y in range(box[2]):
        for x in range(box[3]):
            row, column = _place(box, pose, y, x)
            top, left = int(np.floor(row)), int(np.floor(column))
            downs, rights, total = _lagrange(row - top), _lagrange(column - left), np.float32(0)
            for i in range(6):
                line = min(max(top - 2 + i, 0), rows - 1)
                for j in range(6):
                    value = frame[line, min(max(left - 2 + j, 0), columns - 1)]
                    total += downs[i] * rights[j] * _level(value, levels)
            out[y * (box[3] + MARGIN) + x] = total


@_compiled
def _fill_unseen(frame: Array, box: Array, pose: Array, table: Array, values: Array) -> float:
    """Put the template in the place of pixels outside the frame, and return the share seen."""
    seen = own = own_square = mean = square = 0.0
    for filling in (False, True):
        gain = np.sqrt((square * seen - mean**2) / (own_square * seen - own**2))
        for y in range(box[2]):
            for x in range(box[3]):
                row, column = _place(box, pose, y, x)
                i = y * (box[3] + MARGIN) + x
                weight, template = table[WEIGHTS, i], table[TEMPLATE, i]
                if min(row, column, frame.shape[0] - 1 - row, frame.shape[1] - 1 - column) < 0:
                    if filling:
                        values[i] = (mean - gain * own) / seen + gain * template
                elif not filling:
                    seen += weight
                    own, own_square = own + weight * template, own_square + weight * template**2
                    mean, square = mean + weight * values[i], square + weight * values[i] ** 2
        if not 0.3 < seen < 0.9999:
            break
    return seen


@_compiled
def _product(table: Array, row: int, values: Array) -> np.float32:
    total = np.float32(0)
    for i in range(table.shape[1]):
        total += table[row, i] * values[i]
    return total


@_compiled
def _soften_errors(table: Array, contrast: np.float32, values: Array) -> None:
    """Replace the values by their errors against the template, under Cauchy's weights."""
    typical = np.float32(1e-12)
    for i in range(table.shape[1]):
        values[i] -= contrast * table[TEMPLATE, i]
        typical += table[WEIGHTS, i] * np.abs(values[i])
    for i in range(table.shape[1]):
        # The factor makes up for what the weights take from a step.
        values[i] *= np.float32(1.5) / (np.float32(1) + (values[i] / (typical + typical)) ** 2)


@_compiled
def _refine(
    frame: Array, levels: Array, box: Array, table: Array, is_robust: bool, pose: Array, room: Array
) -> float:
    """Improve `pose` by inverse compositional steps, and return the correlation it reaches."""
    values, is_affine = room[0], len(table) > FILTERS + 2
    likeness, first = 0.0, 0.0
    for turn in range(_ROUNDS):
        is_inside = False
        if is_affine:
            _sample_warped(frame, levels, box, pose, values)
        else:
            is_inside = _sample_shifted(frame, levels, box, pose, room)
        seen = 1.0 if is_inside else _fill_unseen(frame, box, pose, table, values)
        mean = _product(table, WEIGHTS, values)
        square = shared = np.float32(0)
        for i in range(table.shape[1]):
            values[i] -= mean
            square += table[WEIGHTS, i] * values[i] * values[i]
            shared += table[WEIGHTS, i] * values[i] * table[TEMPLATE, i]
        if not (seen > 0.3 and square > 1e-14):
            return 0.0
        # Taking out the mean and the contrast allows for changes of light.
        contrast = np.sqrt(square)
        likeness, scale = 1 - (1 - shared / contrast) / seen, 1 / (contrast * np.sqrt(seen))
        if is_robust:
            _soften_errors(table, contrast, values)
        right = scale * _product(table, FILTERS, values)
        down = scale * _product(table, FILTERS + 1, values)
        size = np.hypot(right, down)
        if not size < max(box[2], box[3]):
            return 0.0
        if is_affine:
            for axis in range(2):
                a, b = pose[2 + 2 * axis] + 1 - axis, pose[3 + 2 * axis] + axis
                for k in range(2):
                    along_x = _product(table, FILTERS + 2 + k, values)
                    along_y = _product(table, FILTERS + 4 + k, values)
                    pose[2 + 2 * axis + k] += scale * (a * along_x + b * along_y)
                    size += scale * (np.abs(along_x) + np.abs(along_y)) * box[3 - k] / 4
        pose[0] += right + pose[2] * right + pose[3] * down
        pose[1] += down + pose[4] * right + pose[5] * down
        first = first if turn else size
        if size < max(_SETTLED, min(0.1 * first, 0.01)):
            break
    return likeness


@_compiled
def integrate(frame: Array, levels: Array, sums: Array) -> None:
    """Write the summed-area table of a frame, which has one more row and column."""
    for y in range(frame.shape[0]):
        total = 0.0
        for x in range(frame.shape[1]):
            value = _level(frame[y, x], levels)
            total += value if value == value else 0
            sums[y + 1, x + 1] = sums[y, x + 1] + total


@_compiled
def _pooled(sums: Array, top: int, left: int, step: int, height: int, width: int) -> Array:
    """Return the means of squares of `step` pixels, row after row, and NaN outside the frame."""
    out = np.full(height * width, np.nan, np.float32)
    for y in range(height):
        a, b = top + y * step, top + (y + 1) * step
        for x in range(width if a >= 0 and b < sums.shape[0] else 0):
            c, d = left + x * step, left + (x + 1) * step
            if c >= 0 and d < sums.shape[1]:
                out[y * width + x] = (sums[b, d] - sums[a, d] - sums[b, c] + sums[a, c]) / step**2
    return out


@_compiled
def _search(
    sums: Array, corner: tuple[int, int], step: int, weights: Array, radius: int, pose: Array
) -> None:
    """Move `pose` to the best match within `radius` steps, by normalised cross-correlation.

    `sums` are the summed-area tables of the reference and the frame.
    """
    height, width = weights.shape
    template = _pooled(sums[0], corner[0], corner[1], step, height, width)
    shares = np.where(np.isnan(template), np.float32(0), weights.ravel())
    shares /= shares.sum()
    template = np.where(np.isnan(template), np.float32(0), template)
    mean = (shares * template).sum()
    right, down = round(pose[0]) - radius * step, round(pose[1]) - radius * step
    stride, places = width + 2 * radius, 2 * radius + 1
    window = _pooled(
        sums[1], corner[0] + down, corner[1] + right, step, height + 2 * radius, stride
    )
    window = np.where(np.isnan(window), np.float32(0), window - mean)
    count = (places - 1) * stride + places
    shared, total, square = np.zeros((3, count), np.float32)
    for k in range(height * width):
        share, start = shares[k], np.uint64(k // width * stride + k % width)
        weighted = share * (template[k] - mean)
        for i in range(count if share > 0 else 0):
            value = window[start + np.uint64(i)]
            shared[i] += weighted * value
            total[i] += share * value
            square[i] += share * value * value
    best = 0.0
    for y in range(places):
        for x in range(places):
            i = y * stride + x
            # Along an edge all places match alike, and the nearest is taken.
            nearness = 1 - 0.05 * np.hypot(y - radius, x - radius) / max(radius, 8)
            score = nearness * shared[i] / np.sqrt(square[i] - total[i] ** 2 + 1e-9)
            if score > best:
                best, pose[0], pose[1] = score, right + x * step, down + y * step


@_compiled
def _search_with_surroundings(sums: Array, box: Array, reach: int, pose: Array) -> None:
    """Search from coarse to fine. What lies around a box tells it from others of its kind."""
    # What swings is likelier to turn back than to go on.
    pose[:2] *= max(0, 1 - reach / 2 / (np.hypot(pose[0], pose[1]) + 1e-9))
    step, radius = 2, 8
    while step * radius < reach:
        step *= 2
    weights = np.ones((_SURROUNDINGS, _SURROUNDINGS), np.float32)
    while step >= 2:
        half = _SURROUNDINGS * step // 2
        corner = box[0] + box[2] // 2 - half, box[1] + box[3] // 2 - half
        _search(sums, corner, step, weights, radius, pose)
        step, radius = step // 2, 2


@_compiled
def _search_alone(sums: Array, box: Array, table: Array, reach: int, pose: Array) -> None:
    """Search for the box itself, whose surroundings may stay behind."""
    step = max(2, min(box[2], box[3]) // 12, reach // 24)
    step = min(step, max(1, min(box[2], box[3]) // 4))
    weights = table[WEIGHTS].reshape(box[2], box[3] + MARGIN)
    pooled = np.zeros((box[2] // step, box[3] // step), np.float32)
    for y in range(pooled.shape[0] * step):
        for x in range(pooled.shape[1] * step):
            pooled[y // step, x // step] += weights[y, x]
    _search(sums, (box[0], box[1]), step, pooled, min(reach // step, 32), pose)


@_compiled
def _cost(likeness: float, pose: Array, last: Array, reach: int) -> float:
    """Return how bad a match is. The less likely its place, the better it must be."""
    away = min(np.hypot(pose[0], pose[1]), np.hypot(pose[0] - last[0], pose[1] - last[1]))
    beyond = max(0, np.hypot(pose[0], pose[1]) - last[EXTENT] - _NEAR)
    cost = (1.01 - likeness) * (1 + 3 * away / reach) * min(1 + 24 * beyond / reach, 5)
    return cost + 100 * (likeness < _FADED * last[BEST])  # type: ignore[no-any-return]


@_compiled
def follow(
    frames: Array,
    levels: Array,
    boxes: Array,
    tables: Array,
    reach: int,
    is_robust: bool,
    sums: Array,
    states: Array,
    out: Array,
) -> None:
    """Write out[frame, box]: the pose against the reference, and last the likeness there.

    `boxes` hold a top, a left, a height and a width, and are all of one size. A fit starts where
    the box last was. If it is not as good as usual, others start from the place in the reference
    and from searches as far as `reach`, and the best is taken.
    """
    room = np.zeros((2, (boxes[0, 2] + MARGIN) * (boxes[0, 3] + MARGIN)), np.float32)
    pose, trial = np.empty(POSE), np.empty(POSE)
    for index in range(len(frames)):
        frame, is_integrated = frames[index], False
        for number in range(len(boxes)):
            box, table, state = boxes[number], tables[number], states[number]
            pose[:] = state[:POSE]
            likeness = _refine(frame, levels, box, table, is_robust, pose, room)
            enough = 2 * state[USUAL] - 1.02
            state[UNCHECKED] += np.hypot(pose[0], pose[1]) > _NEAR
            is_near = np.hypot(pose[0] - state[0], pose[1] - state[1]) < _NEAR
            if not (is_near and likeness > enough and state[UNCHECKED] < _CHECK_EVERY):
                if not is_integrated:
                    integrate(frame, levels, sums[1])
                is_integrated, state[UNCHECKED] = True, 0
                cost = _cost(likeness, pose, state, reach)
                # Among equal matches the surroundings decide, and then the place of rest.
                for attempt, handicap in enumerate((0.8, 0.9, 1.25)):
                    trial[:] = state[:POSE]
                    if attempt == 0:
                        _search_with_surroundings(sums, box, reach, trial)
                    elif attempt == 1:
                        trial[:] = 0
                    elif likeness > max(enough, 0.9 * state[BEST]):
                        break
                    else:
                        _search_alone(sums, box, table, reach, trial)
                    if np.hypot(trial[0] - pose[0], trial[1] - pose[1]) < _NEAR and likeness > 0.8:
                        cost = min(cost, handicap * _cost(likeness, pose, state, reach))
                        continue
                    other = _refine(frame, levels, box, table, is_robust, trial, room)
                    # Among so many places, chance alone gives a fair match.
                    is_credible = attempt < 2 or other > 0.9 * state[BEST]
                    price = handicap * _cost(other, trial, state, reach)
                    if is_credible and price < cost:
                        pose[:], likeness, cost = trial, other, price
            if likeness > _FADED * state[BEST]:
                state[:POSE] = pose
                state[EXTENT] = max(state[EXTENT], np.hypot(pose[0], pose[1]))
                state[USUAL] += 0.3 * (likeness - state[USUAL])
                state[BEST] += 0.3 * max(0, likeness - state[BEST])
            for k in range(out.shape[2] - 1):
                out[index, number, k] = pose[k]
            out[index, number, -1] = likeness
