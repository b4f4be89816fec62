"""Seeded stacks of the kinds that are hard on a method, made without the engine."""

import numpy as np
from scipy import ndimage, signal

TOPS = {"uint8": 255, "uint16": 65535, "float32": 1.0, "float64": 1.0}


def lively(shape=(45, 23, 37), dtype="uint8", seed=0, grain=0.8, flicker=0.05):
    """Speckle that decorrelates in a few frames, with some flicker."""
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=(*shape, 2)) @ [1, 1j]
    field = signal.lfilter([1], [1, -0.85], ndimage.gaussian_filter(noise, (0, grain, grain)), 0)
    light = np.abs(field) ** 2 * rng.uniform(1 - flicker, 1 + flicker, (shape[0], 1, 1))
    return as_type(0.02 + 0.2 * light / light.mean(), dtype)


def nearly_static(shape=(45, 23, 37), dtype="uint16", seed=0):
    """A bright, rough scene that changes by about one step of its type."""
    rng = np.random.default_rng(seed)
    step = 1 / TOPS[dtype] if dtype.startswith("u") else 2e-5
    drift = np.sin(np.arange(shape[0]) / 5)[:, None, None] * rng.normal(size=shape[1:])
    return as_type(
        rng.uniform(0.1, 0.9, shape[1:]) + step * (drift + rng.normal(size=shape)), dtype
    )


def as_type(shares, dtype):
    values = shares.clip(0, 1) * TOPS[dtype]
    return (values.round() if dtype.startswith("u") else values).astype(dtype)


def disc(shape):
    y, x = np.ogrid[: shape[0], : shape[1]]
    return np.hypot(y / shape[0] - 0.45, x / shape[1] - 0.55) < 0.4


HARD = [
    (kind, dtype) for kind in (lively, nearly_static) for dtype in ("uint8", "uint16", "float32")
]
HARD_IDS = [f"{kind.__name__}-{dtype}" for kind, dtype in HARD]
