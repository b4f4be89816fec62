"""Plain ways to do the same jobs, and measures that share no code with the engine."""

import numpy as np
from scipy import ndimage, signal

RATE, FPS = 8000, 960
TRANSFORM = signal.ShortTimeFFT(signal.get_window("hann", 512), 128, RATE)
MISSING = TRANSFORM.f >= FPS / 2


def filmed(speech):
    """What an ideal camera of 960 fps holds."""
    return signal.resample_poly(speech, 3, 25, window=("kaiser", 8.0))


def power(speech):
    """(frames, bins), for the windows whose middles lie within the speech."""
    return np.abs(TRANSFORM.stft(speech, p0=0, p1=len(speech) // 128 + 1).T) ** 2


def loudness(speech):
    """The power that a camera hears in a loud frame, in dB."""
    frames = power(speech)[:, (TRANSFORM.f >= 60) & ~MISSING].sum(axis=1)
    return 10 * np.log10((frames**2).sum() / frames.sum())


def levels(speech, reference):
    """The missing band in dB, down to 80 dB below `reference`."""
    return 10 * np.log10(power(speech)[:, MISSING] + 10 ** (reference / 10 - 8))


def distance(fills, truths):
    """The log-spectral distance in dB, as the mean over the frames of all recordings."""
    errors = np.concatenate([fill - truth for fill, truth in zip(fills, truths, strict=True)])
    return float(np.sqrt((errors**2).mean(axis=1)).mean())


def moving_photograph(photograph, right, down, side, noise, seed=0):
    """The middle of a picture, moved exactly and filmed in 8 bits at half its resolution."""
    top, left = ((size - 2 * side - 32) // 2 for size in photograph.shape)
    scene = photograph[top : top + 2 * side + 32, left : left + 2 * side + 32].astype(np.float32)
    spectrum = np.fft.rfft2(ndimage.gaussian_filter(scene, 0.8))
    rng, frames = np.random.default_rng(seed), []
    for x, y in zip(right, down, strict=True):
        moved = ndimage.fourier_shift(spectrum, (2 * y, 2 * x), len(scene))
        image = np.fft.irfft2(moved, scene.shape)[16:-16, 16:-16]
        pixels = image.reshape(side, 2, side, 2).mean(axis=(1, 3))
        frames.append((pixels + noise * rng.standard_normal(pixels.shape)).round().clip(0, 255))
    return np.array(frames, np.uint8)


def mean_motion(network, frames, batch):
    """The same network in plain PyTorch, with its convolutions run once and no sound made."""
    import torch

    from kinestack.learn import patches

    place, (height, width) = next(network.parameters()).device, frames.shape[1:]
    stack = torch.from_dlpack(frames)[:, : height // 8 * 8, : width // 8 * 8]
    first = stack[:1].to(place).float()
    readout, means = patches.readout(network.reference(first)), []
    for part in stack.split(batch):
        changes = patches.patches_of((part.to(place) - first)[None])
        means.append(network.displacement(readout @ changes.mT).mean(dim=0))
    return torch.cat(means, dim=1).cpu()
