"""A user's script with planted mistakes, for ``mypy tests/release/mistakes.py``. It is not run.

Strict mypy fails on an ``ignore`` that it does not need, so each marked line must be an error.
"""

from pathlib import Path

import numpy as np

import kinestack as ks

frames = np.zeros((8, 16, 16), np.uint8)
ks.speckle.analyze("coin/", descriptors=["avd", "gd"], device="cuda:1")
ks.speckle.analyze(Path("coin.h5"))
ks.speckle.analyze(ks.open("coin/"))
ks.speckle.analyze(list(frames))
result = ks.speckle.analyze(frames, fps=30, classes=(2, 4))
result.maps["P3"]["fujii"].mean(axis=0)
ks.io.wrap(frames, axes="THW")

ks.specle.analyze(frames)  # type: ignore[attr-defined]
ks.speckle.analyse(frames)  # type: ignore[attr-defined]
ks.speckle.analyze(42)  # type: ignore[arg-type]
ks.speckle.analyze(frames, fsp=30)  # type: ignore[call-arg]
ks.speckle.analyze(frames, fps="30")  # type: ignore[arg-type]
ks.speckle.analyze(frames, device="gpu")  # type: ignore[arg-type]
ks.speckle.describe(frames, ["fuji"])  # type: ignore[list-item]
ks.flow.estimate(frames, method="farneback")  # type: ignore[arg-type]
ks.flow.estimate(frames).shaep  # type: ignore[attr-defined]  # noqa: B018
result.mpas  # type: ignore[attr-defined]  # noqa: B018
result.maps["P3"]["fujii"].maen()  # type: ignore[attr-defined]
