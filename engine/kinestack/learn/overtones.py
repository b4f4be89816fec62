"""The overtones of a voice, continued from the heard band into the missing one.

Their places follow from the pitch by a rule that a small network learns poorly from minutes of
speech: it draws a smooth envelope, and this ripple is added to it.
"""

import math

import torch
from torch import Tensor, nn

from kinestack.learn.spectra import BINS, WINDOW

_LOWEST, _HIGHEST, _PITCHES = 70, 400, 400
"""The candidates for the pitch, in Hz, and their number."""
_WAVER = 0.005
"""The share by which the pitch moves within a window."""
_SHARPNESS = 30
_DEPTH, _REACH = 22, 1800
"""In dB, the ripple at the edge of the heard band; and in Hz, how far on it has fallen to 1/e."""
_CHUNK = 4096


def ripple(levels: Tensor, heard: slice, rate: int) -> Tensor:
    """(frames, bins) in dB, from `levels` of that shape. It fades where the pitch is in doubt."""
    each, like = rate / WINDOW, {"dtype": levels.dtype, "device": levels.device}
    bins = torch.arange(BINS, **like)
    pitches = torch.logspace(math.log10(_LOWEST), math.log10(_HIGHEST), _PITCHES, **like) / each
    apart = bins - (bins / pitches[:, None]).round().clamp(min=1) * pitches[:, None]
    combs = (-0.5 * apart**2 / (1 + (_WAVER * bins) ** 2)).exp()
    known = nn.functional.normalize(_fine(combs[:, heard].sqrt(), 170 / each), dim=1)
    depth = _DEPTH * (-(bins - heard.stop).clamp(min=0) * each / _REACH).exp()
    continued, parts = depth * _fine(combs, 390 / each), []
    for part in levels[:, heard].split(_CHUNK):
        # The root of the magnitude lets the weaker overtones count.
        peaks = nn.functional.normalize(_fine(10 ** (part / 40), 170 / each), dim=1)
        fits = peaks @ known.T
        voiced = fits.amax(dim=1, keepdim=True).clamp(min=0) ** 2
        parts.append(voiced * (_SHARPNESS * fits).softmax(dim=1) @ continued)
    return torch.cat(parts)


def _fine(rows: Tensor, span: float) -> Tensor:
    """Rows less their running means over about `span` bins."""
    half = int(span / 2)
    padded = nn.functional.pad(rows, (half, half), "replicate")
    return rows - nn.functional.avg_pool1d(padded, 2 * half + 1, 1)
