import numpy as np

import kinestack as ks
from tests.flaws.matrix import NotResolved, Row

_FRAMES, _CYCLES, _AMPLITUDE = 128, 0.137, 0.1
_NOTE = np.sin(2 * np.pi * 0.2 * np.arange(300))


def _bar():
    """A bar across the middle of a still background."""
    shape = np.zeros((1, 64, 64, 2))
    shape[0, 24:40, :, 1] = 1
    motion = _AMPLITUDE * np.sin(2 * np.pi * _CYCLES * np.arange(_FRAMES))
    return ks.simulate.moving_texture(motion, (64, 64), shape, noise=0, blur=1.3)


def _mode(stack, film):
    result = ks.vibration.analyze(stack)
    modes = [mode for mode in result.modes if not mode.flags]
    if not modes:
        raise NotResolved(" ".join(result.notes))
    (mode,) = modes
    middle = np.abs(np.mean(mode.shape[29:35], where=mode.shape[29:35] != 0))
    return max(middle / _AMPLITUDE - 1, 10 * (mode.frequency / _CYCLES - 1), key=abs)


def _sound(stack, film):
    sound = ks.vibration.recover_sound(stack)
    if (
        len(sound.signal) == len(_NOTE)
        and (likeness := abs(np.corrcoef(sound.signal, _NOTE)[0, 1])) > 0.9
    ):
        return 1 - likeness
    raise NotResolved(" ".join(sound.notes))


ROWS = [
    Row(
        "vibration",
        "A bar that swings by 0.1 pixels before a still background: one mode, its amplitude, and "
        "ten times the error of its frequency",
        _bar,
        _mode,
        tolerance=0.25,
    ),
    Row(
        "sound",
        "A note that shakes a texture by 0.05 pixels: one less the correlation with it",
        lambda: ks.simulate.moving_texture(0.05 * _NOTE, (64, 64), noise=0, blur=1.3),
        _sound,
        tolerance=0.1,
        fps=2200,
    ),
]
