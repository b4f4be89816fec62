"""Pictures for the pages on vibration, motion, materials, sound, magnification and pyramids."""

from functools import cache

import numpy as np
from matplotlib.figure import Figure

import kinestack as ks
from tests.manual.pictures.drawing import of_report, picture


@cache
def _beam():
    """Return the recording of the tutorial on a beam's modes."""
    return ks.simulate.cantilever(frequency=20, damping=0.005, amplitudes=(0.6, 0.2, 0.1))


@cache
def _modes():
    return ks.vibration.analyze(_beam().stack, fps=1000)


def _figure(height):
    return Figure((7.3, height), layout="constrained")


def _show(axes, image, title, **style):
    axes.set_title(title, fontsize=10)
    axes.set_axis_off()
    return axes.imshow(image, **{"cmap": "gray"} | style)


def _in_order():
    unflagged = (mode for mode in _modes().modes if not mode.flags)
    return sorted(unflagged, key=lambda mode: mode.frequency)


def _real_shape(mode):
    """Return a shape that is 1 at the beam's tip."""
    return (mode.shape / mode.shape[:, -1].mean()).real


@picture
def vibration_modes():
    figure, result, modes = _figure(3.2), _modes(), _in_order()
    grid = figure.add_gridspec(4, 2, width_ratios=(1, 1.15))
    axes = figure.add_subplot(grid[:, 0], xlabel="frequency (Hz)", ylabel="power (rad²/Hz)")
    axes.semilogy(result.frequencies, result.power, linewidth=0.8)
    axes.margins(0, 0.12)
    _show(figure.add_subplot(grid[0, 1]), result.frame, "one frame; the clamp is on the left")
    for number, mode in enumerate(modes, 1):
        peak = mode.frequency, np.interp(mode.frequency, result.frequencies, result.power)
        axes.annotate(str(number), peak, (0, 4), textcoords="offset points", ha="center")
        title = f"{number}: {mode.frequency:.1f} Hz, damping ratio {mode.damping:.3f}"
        place = figure.add_subplot(grid[number, 1])
        _show(place, _real_shape(mode), title, cmap="RdBu_r", vmin=-1, vmax=1)
    return figure


@picture
def beam_spectrum():
    return of_report(_modes())


@picture
def beam_shapes():
    figure = _figure(2.8)
    axes = figure.add_subplot(xlabel="column (px)", ylabel="motion, relative to the tip")
    for mode, truth in zip(_in_order(), _beam().shapes, strict=True):
        measured = _real_shape(mode).mean(axis=0)[4::8]
        axes.plot(
            np.arange(4, 320, 8), measured, "o", markersize=4, label=f"{mode.frequency:.0f} Hz"
        )
        scale = np.abs(measured).mean() / np.abs(truth).mean() * np.sign(truth[0, -1])
        (line,) = axes.plot(scale * truth[0], "k", linewidth=0.7)
    line.set_label("theory, scaled")
    axes.legend(ncols=4, frameon=False, loc="lower right", bbox_to_anchor=(1, 1))
    return figure


@picture
def beam_points():
    places = {"tip": (24, 305), "middle": (24, 160)}
    points = ks.vibration.measure_points(_beam().stack, places, fps=1000, pixel_size="0.5mm")
    figure = _figure(3.6)
    above, below = figure.subplots(2, height_ratios=(1, 2))
    _show(above, points.frame, "the boxes that are followed")
    for sensor, (top, left, height, width) in zip(points, points.boxes, strict=True):
        xs, ys = left + width * np.array([0, 1, 1, 0, 0]), top + height * np.array([0, 0, 1, 1, 0])
        above.plot(xs - 0.5, ys - 0.5, linewidth=2.5)
        below.plot(points.times, sensor.displacement[:, 1], linewidth=1, label=sensor.name)
    below.set(xlabel="time (s)", ylabel="downward motion (mm)", xlim=(0, 0.6), ylim=(-0.45, 0.55))
    below.legend(ncols=2, frameon=False)
    return figure


@picture
def beam_magnified():
    stack, figure = _beam().stack[:400], _figure(3)
    larger = ks.magnify.phase(stack, at=20, gain=4, fps=1000)
    titles = "one column near the tip, as filmed", "the same column, magnified at 20 Hz"
    panels = figure.subplots(2, sharex=True)
    for axes, frames, title in zip(panels, (stack, larger), titles, strict=True):
        axes.imshow(frames[:, :, 290].T, "gray", aspect="auto", vmin=40, vmax=215)
        axes.set_title(title, fontsize=10)
        axes.set(ylabel="row")
    axes.set(xlabel="time (ms)")
    return figure


@picture
def rod_modulus():
    beam = ks.simulate.cantilever(frequency=12, damping=0.002)
    rod = ks.vibration.rod_modulus(beam.stack, 1000, length=0.5, diameter=0.004, density=7850)
    return of_report(rod)


def _spectrograms(sounds, rate):
    figure = _figure(2.6)
    panels = figure.subplots(1, len(sounds), sharey=True)
    for axes, (title, samples) in zip(panels, sounds.items(), strict=True):
        scaled = samples / np.abs(samples).max() + 1e-9 * np.cos(np.arange(len(samples)) ** 2)
        axes.specgram(scaled, 128, rate, noverlap=112, cmap="magma", vmin=-70, vmax=-22)
        axes.set_title(title, fontsize=10)
        axes.set(xlabel="time (s)")
    panels[0].set(ylabel="frequency (Hz)")
    return figure


def _tune():
    """Return six plucked notes at 2,200 samples a second, and a film of what they shake."""
    times = np.arange(550) / 2200
    loudness = np.exp(-8 * times) * np.minimum(times, times[::-1]).clip(max=0.01) / 0.01
    pitches = 262, 330, 392, 523, 392, 262
    turns = 2 * np.pi * np.outer(pitches, times)
    tune = (loudness * (np.sin(turns) + 0.4 * np.sin(2 * turns))).ravel()
    return tune, ks.simulate.moving_texture(0.01 * tune / tune.std(), (64, 64))


@picture
def sound_recovered():
    tune, frames = _tune()
    heard = ks.vibration.recover_sound(frames, fps=2200)
    return _spectrograms({"played": tune, "recovered from motion of 0.01 px": heard.signal}, 2200)


@picture
def sound_learned():
    frames, microphone = _tune()[1], ks.learn.train_microphone(steps=200)
    methods = {"recovered by local phase": "phase", "recovered by the network": microphone}
    sounds = {
        title: ks.vibration.recover_sound(frames, fps=2200, method=method).signal
        for title, method in methods.items()
    }
    return _spectrograms(sounds, 2200)


@picture
def steerable_pyramid():
    radius = np.hypot(*(np.indices((128, 128)) - 63.5))
    image = np.float32((42 - radius).clip(0, 1))
    image[48:80, 48:80] = 0
    pyramid, figure = ks.pyramid.steerable(image, levels=3), _figure(3.6)
    grid = figure.add_gridspec(3, 5, width_ratios=(2, 1, 1, 1, 1))
    _show(figure.add_subplot(grid[:, 0]), image, "image")
    for level, bands in enumerate(pyramid.bands):
        reach = np.abs(bands).max()
        for k, band in enumerate(bands[0]):
            axes, title = figure.add_subplot(grid[level, k + 1]), f"level {level}, {45 * k}°"
            _show(axes, np.abs(band), title, cmap="magma", vmin=0, vmax=reach)
    return figure
