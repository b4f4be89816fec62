"""Running maps beside a camera: one frame in, and its maps out."""

import itertools

import numpy as np
import pytest

import kinestack as ks

WINDOW = 64


@pytest.mark.row("One frame of 512×512 into `Live({names})`, and its maps, in a window of 64")
@pytest.mark.parametrize("names", [["avd"], ["std", "contrast", "fujii"]], ids=["avd", "three"])
def test_live(measure, coin, names):
    live, frames = ks.speckle.Live(names, WINDOW, device="cpu"), itertools.cycle(coin)
    live.push(coin[:WINDOW])

    def update():
        live.push(next(frames))
        return live.maps

    measure.ours(update, 200)
    measure.time("`describe`", lambda: ks.speckle.describe(coin[:WINDOW], names, device="cpu"))
    if names == ["avd"]:
        window = coin[:WINDOW]
        measure.peer("NumPy", lambda: np.abs(np.diff(window.astype(np.int16), axis=0)).mean(axis=0))
        measure.ratio(2)
        measure.require("kinestack", most=1e-3)
