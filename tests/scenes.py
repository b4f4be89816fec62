"""Moving textures whose flow is known."""

import numpy as np
from scipy import ndimage

_BORDER = 48


def grid(shape):
    """(H, W, 2): each pixel's place, right and down from the centre."""
    y, x = np.indices(shape, float)
    return np.stack([x - (shape[1] - 1) / 2, y - (shape[0] - 1) / 2], axis=-1)


def texture(shape, seed=0, grain=1.5):
    """A random picture with fine and coarse detail, as a function of places on the `grid`."""
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=(2, shape[0] + 2 * _BORDER, shape[1] + 2 * _BORDER))
    layers = [ndimage.gaussian_filter(n, s) for n, s in zip(noise, (grain, 4 * grain), strict=True)]
    picture = 128 + 22 * sum(layer / layer.std() for layer in layers)
    picture, centre = ndimage.spline_filter(picture), (np.array(picture.shape) - 1) / 2

    def sample(places):
        indices = [places[..., 1] + centre[0], places[..., 0] + centre[1]]
        return ndimage.map_coordinates(picture, indices, prefilter=False, mode="mirror")

    return sample


def recorded(frames, noise=0.0, seed=0):
    frames = np.asarray(frames)
    noisy = frames + np.random.default_rng(seed).normal(0, noise, frames.shape)
    return noisy.round().clip(0, 255).astype(np.uint8)


def affine(shape, matrix=((0, 0), (0, 0)), shift=(0, 0), seed=0, grain=1.5, noise=0.0):
    """A stack of `shape` whose every field is matrix · place + shift, and that field."""
    sample, places, frames = texture(shape[1:], seed, grain), grid(shape[1:]), []
    for _ in range(shape[0]):
        frames.append(sample(places))
        places = (places - shift) @ np.linalg.inv(np.eye(2) + matrix).T
    return recorded(frames, noise, seed), grid(shape[1:]) @ np.transpose(matrix) + shift


def displaced(field, seed=0, noise=0.0):
    """A pair of frames whose flow is `field`."""
    sample, places = texture(field.shape[:2], seed), grid(field.shape[:2])
    return recorded([sample(places + field), sample(places)], noise, seed)


def eddies(shape):
    """A smooth field with both sources and vortices."""
    x, y = np.moveaxis(grid(shape), -1, 0)
    u = 1.5 * np.sin(x / 11) * np.cos(y / 13) + np.sin(y / 9)
    return np.stack([u, 1.5 * np.cos(x / 12) * np.sin(y / 10) + np.cos(x / 8)], axis=-1)


def sliding_square(shape, shift=(3, -2), seed=0):
    """A pair in which a square moves over a still ground, and its flow."""
    places, half = grid(shape), min(shape) / 4
    ground, square = texture(shape, seed), texture(shape, seed + 1)
    frames = [
        np.where(np.abs(moved).max(axis=-1) < half, square(moved) + 25, ground(places))
        for moved in (places, places - shift)
    ]
    return recorded(frames), (np.abs(places).max(axis=-1) < half)[..., None] * np.array(shift)


def clip(kind, seed, shape=(9, 40, 48)):
    """A dynamic texture, "drift", "swirl" or "shake", in a random direction."""
    rng = np.random.default_rng(seed)
    angle, speed = rng.uniform(0, 2 * np.pi), rng.uniform(0.85, 0.95)
    step = speed * np.array([np.cos(angle), np.sin(angle)])
    if kind == "drift":
        return affine(shape, shift=step, seed=seed, noise=1)[0]
    if kind == "swirl":
        turn = 0.05 * speed * rng.choice([-1, 1])
        return affine(shape, ((0, -turn), (turn, 0)), seed=seed, noise=1)[0]
    sample, places = texture(shape[1:], seed), grid(shape[1:])
    return recorded([sample(places - step * (t % 2)) for t in range(shape[0])], 1, seed)


def endpoint_error(flow, truth):
    return float(np.nanmean(np.linalg.norm(flow - truth, axis=-1)))


def shaken(shifts, size, boiling=None, grain=3.0, seed=0):
    """Bytes of speckle that lies `shifts` down and right, and changes where `boiling` is true.

    The field is moved in the Fourier domain, so there is no interpolation to agree with.
    """
    rng = np.random.default_rng(seed)
    down, right = np.meshgrid(*map(np.fft.fftfreq, size), indexing="ij")
    pupil = np.hypot(down, right) < 0.515 / grain

    def fresh():
        return (rng.normal(size=(*size, 2)) @ [1, 1j]) * pupil

    still, lively, frames = fresh(), fresh(), []
    for dy, dx in shifts:
        ramp = np.exp(-2j * np.pi * (down * dy + right * dx))
        lively = 0.95 * lively + np.sqrt(1 - 0.95**2) * fresh()
        fields = np.fft.ifft2(np.stack([still, lively]) * ramp)
        frames.append(np.abs(np.where(False if boiling is None else boiling, *fields[::-1])) ** 2)
    light = 8 + 20 * np.array(frames) / np.mean(frames)
    return np.rint(light + rng.normal(0, 0.5, light.shape)).clip(0, 255).astype(np.uint8)
