"""Moving textures in closed form, made without the engine."""

import numpy as np
from scipy import fft, ndimage, signal


def film(right, down=0.0, size=(64, 80), noise=1.0, seed=0, dtype="uint8"):
    """A sum of waves, moved by arrays of pixels that broadcast to (T, H, W)."""
    rng = np.random.default_rng(seed)
    radii, turns = np.geomspace(0.15, 2.2, 24), rng.uniform(0, np.pi, 24)
    y, x = np.ogrid[: size[0], : size[1]]
    right, down = (np.reshape(a, (-1, 1, 1)) if np.ndim(a) < 2 else a for a in (right, down))
    x, y, light = np.float32(x - right), np.float32(y - down), 128
    for radius, turn, start in zip(radii, turns, rng.uniform(0, 7, 24), strict=True):
        across, along = np.float32(radius * np.cos(turn)), np.float32(radius * np.sin(turn))
        light = light + np.cos(across * x + along * y + np.float32(start)) * 8
    light = light + noise * rng.standard_normal(light.shape, np.float32)
    return (light.round().clip(0, 255) if dtype == "uint8" else light).astype(dtype)


def tone(frequency, frames=256, fps=250):
    return np.sin(2 * np.pi * frequency * np.arange(frames) / fps)


def mac(a, b):
    return abs(np.vdot(a, b)) ** 2 / (np.vdot(a, a) * np.vdot(b, b)).real


def shaken(frames, frequency, ratio, seed):
    """An oscillator under white forcing."""
    pole = np.exp(2 * np.pi * frequency * (1j - ratio))
    force = np.random.default_rng(seed).normal(size=frames + 20000)
    return signal.lfilter([1], np.poly([pole, pole.conjugate()]).real, force)[-frames:]


def ringing_down(frames, frequency, ratio):
    turns = 2 * np.pi * frequency * np.arange(frames)
    return np.exp(-ratio * turns) * np.sin(np.sqrt(1 - ratio**2) * turns)


def ambient(frames, frequency, ratio, seed):
    """`shaken` with a root mean square of 1, at exactly this undamped frequency and damping."""
    factor = np.sqrt(1 - ratio**2)
    motion = shaken(frames, frequency * factor, ratio / factor, seed)
    return motion / motion.std()


def pinned_shapes(count, places):
    """The modes of a beam that is pinned at both ends, at the middles of equal parts."""
    return np.sin(np.pi * np.arange(1, count + 1)[:, None] * (np.arange(places) + 0.5) / places)


def pinned_beam(motions, size=(16, 64), **camera):
    """A film of such a beam, whose modes move downwards by rows of `motions`."""
    down = np.transpose(motions) @ pinned_shapes(len(motions), size[1])
    return film(0, down[:, None], size=size, **camera)


def speckled(size, seed=0):
    """A random texture that wraps around."""
    grains = ndimage.gaussian_filter(
        np.random.default_rng(seed).normal(size=size), 1.4, mode="wrap"
    )
    return 125 + 32 * grains / grains.std()


def shifted(images, path):
    """(T, H, W): one image, or one for each frame, moved exactly along (T, 2), right and down."""
    size, (right, down) = images.shape[-2:], np.transpose(path)[..., None, None]
    turns = np.exp(-2j * np.pi * right * fft.rfftfreq(size[1])).astype("c8")
    turns = turns * np.exp(-2j * np.pi * down * fft.fftfreq(size[0])[:, None]).astype("c8")
    return fft.irfft2(fft.rfft2(np.float32(images)) * turns, size)


def layers(back, path, cover=None, own=None, front=None):
    """Film `back` moving along `path`. A `front` hides the part `cover`, and adds `own`."""
    light = back
    if cover is not None:
        cover = ndimage.gaussian_filter(cover, 0.9, mode="wrap")
        front = speckled(back.shape, seed=77) if front is None else front
        light = back * (1 - shifted(cover, own)) + shifted(front * cover, own)
    light = shifted(light, path)
    light += 1.2 * np.random.default_rng(1).standard_normal(light.shape, np.float32)
    return light.round().clip(0, 255).astype(np.uint8)


def hand(frames, seed):
    """(T, 2): a sway of about a pixel, with a tremor at 0.15 cycles a frame."""
    parts = [
        [size * (q := shaken(frames, *mode, 4 * seed + 2 * axis + k)) / q.std() for axis in (0, 1)]
        for k, (size, *mode) in enumerate([(1, 0.008, 1.0), (0.12, 0.15, 0.03)])
    ]
    path = np.sum(parts, axis=0).T
    return path - path[0]
