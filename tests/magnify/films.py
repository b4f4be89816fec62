"""Textures that move in known ways, and a measure of motion that shares nothing with the engine."""

import numpy as np
from scipy import ndimage

FPS = 100


def texture(size, blur=1.5, seed=0):
    image = ndimage.gaussian_filter(
        np.random.default_rng(seed).normal(size=size), blur, mode="wrap"
    )
    return 128 + 30 * image / image.std()


def shifted(image, motion):
    """Frames of a periodic image, moved exactly by (T, 2) pixels to the right and down."""
    spectrum = np.fft.fft2(image)
    frames = [np.fft.ifft2(ndimage.fourier_shift(spectrum, move[::-1])).real for move in motion]
    return np.array(frames, np.float32)


def tone(frequency, frames, amplitude=0.05, direction=(1, 0)):
    course = amplitude * np.sin(2 * np.pi * frequency * np.arange(frames) / FPS + 0.7)
    return np.outer(course, direction)


def motion_of(frames, image):
    """(T, 2): the shift of `image` that fits each frame best, by Gauss and Newton in float64."""
    inside, motion = np.s_[8:-8, 8:-8], np.zeros((len(frames), 2))
    spectrum = np.fft.fft2(image)
    ramps = -2j * np.pi * np.array(np.meshgrid(*map(np.fft.fftfreq, image.shape[::-1])))
    for frame, move in zip(frames, motion, strict=True):
        for _ in range(4):
            moved = ndimage.fourier_shift(spectrum, move[::-1])
            slopes = np.fft.ifft2(moved * ramps).real[(..., *inside)].reshape(2, -1)
            error = (frame - np.fft.ifft2(moved).real)[inside].ravel()
            move += np.linalg.solve(slopes @ slopes.T, slopes @ error)
    return motion


def phasor(course, frequency):
    """The complex amplitude of a tone in a series."""
    time = np.arange(len(course)) / FPS
    turns = 2 * np.pi * frequency * time
    basis = np.stack([np.cos(turns), np.sin(turns), time**0], axis=1)
    return complex(*np.linalg.lstsq(basis, course, rcond=None)[0][:2])


def travelling(frames, path, vibration, size=(96, 160), turn=0.0):
    """A textured square of 56 pixels over a faint background, and its place in the first frame."""
    skin, wall = texture((64, 64), 1.2, seed=1), 100 + 0.2 * (texture(size, 2, seed=2) - 128)
    skin, film = ndimage.spline_filter(skin, 5, mode="grid-wrap"), []
    for index, (right, down) in enumerate(path + vibration):
        y, x = np.indices(size) - np.array([44 + down, 44 + right])[:, None, None]
        cosine, sine = np.cos(turn * index / frames), np.sin(turn * index / frames)
        own = np.array([cosine * y - sine * x, sine * y + cosine * x])
        cover = (28.5 - np.abs(own).max(axis=0)).clip(0, 1)
        values = ndimage.map_coordinates(skin, own + 32, order=5, mode="grid-wrap", prefilter=False)
        film.append(cover * values + (1 - cover) * wall)
    return np.array(film, np.float32), np.s_[18:70, 18:70]
