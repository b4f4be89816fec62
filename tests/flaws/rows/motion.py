import numpy as np

import kinestack as ks
from tests.flaws.matrix import NotResolved, Row

_FRAMES, _FPS, _FREQUENCY, _AMPLITUDE = 128, 500, 68.5, 0.1
_NOTE = np.sin(2 * np.pi * 0.2 * np.arange(300))


def _bar():
    """A bar across the middle of a still background."""
    shape = np.zeros((1, 96, 64, 2))
    shape[0, 32:64, :, 1] = 1
    motion = _AMPLITUDE * np.sin(2 * np.pi * _FREQUENCY / _FPS * np.arange(_FRAMES))
    return ks.simulate.moving_texture(motion, (96, 64), shape, noise=0, blur=1.3)


def _require_resolved(result):
    if doubts := [note for note in result.notes if "not resolved" in note]:
        raise NotResolved(" ".join(doubts))


def _mode(stack, film):
    result = ks.vibration.analyze(stack)
    _require_resolved(result)
    (mode,) = [mode for mode in result.modes if not mode.flags]
    middle = np.abs(np.mean(mode.shape[40:56], where=mode.shape[40:56] != 0))
    return max(middle / _AMPLITUDE - 1, 10 * (mode.frequency / _FREQUENCY - 1), key=abs)


def _sound(stack, film):
    sound = ks.vibration.recover_sound(stack)
    _require_resolved(sound)
    return 1 - abs(np.corrcoef(sound.signal, _NOTE)[0, 1])


ROWS = [
    Row(
        "vibration",
        "A bar that swings by 0.1 pixels before a still background: one mode, its amplitude, and "
        "ten times the error of its frequency",
        _bar,
        _mode,
        tolerance=0.2,
        fps=_FPS,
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
