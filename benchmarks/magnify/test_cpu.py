import numpy as np
import pytest

import kinestack as ks
from benchmarks.figures.catalogue import shape_id
from benchmarks.magnify import baseline
from benchmarks.measuring import run_command
from kinestack import io

SETTINGS = (90, 130), 10, 1000


def swing(frames):
    return ks.vibration.displacement(np.asarray(frames), device="cpu")[:, 0].std()


@pytest.mark.parametrize(
    ("shape", "target"), [((120, 512, 512), 3), ((500, 130, 170), 2)], ids=shape_id
)
@pytest.mark.row("`magnify.phase` on {shape}")
def test_the_phase_method(measure, filmed, shape, target):
    frames, found = filmed(*shape), {}
    batch = max(1, 2**18 // frames[0].size)
    seconds = measure.ours(
        lambda: found.update(ours=ks.magnify.phase(frames, *SETTINGS, device="cpu")), 3
    )
    measure.peer(
        "plenoptic", lambda: found.update(peer=baseline.on_plenoptic(frames, *SETTINGS, batch)), 1
    )
    assert swing(found["ours"]) == pytest.approx(11 * swing(frames), rel=0.1)
    assert swing(found["peer"]) > 1.5 * swing(frames)
    measure.record("frames a second", len(frames) / seconds)
    measure.ratio(target)


@pytest.mark.parametrize("method", ["riesz", "eulerian"])
@pytest.mark.row("`magnify.{method}`")
def test_frames_a_second(measure, filmed, method):
    frames, magnify = filmed(398, 512, 512), getattr(ks.magnify, method)
    seconds = measure.ours(lambda: magnify(frames, *SETTINGS, device="cpu"), 3)
    measure.record("frames a second", len(frames) / seconds)
    measure.require("frames a second", least=100)


@pytest.fixture(scope="module")
def long_video(filmed, tmp_path_factory):
    """3,000 frames of 720p in colour."""
    path = tmp_path_factory.mktemp("magnify") / "long.mp4"
    cycles = (filmed(100, 720, 1280)[..., None] * np.float16([1, 0.8, 0.6])).astype(np.uint8)
    with io.write_video(path, (3000, *cycles.shape[1:]), fps=30) as out:
        for start in range(0, 3000, 100):
            out[start : start + 100] = cycles
    return path


@pytest.mark.parametrize("method", ["phase", "riesz", "eulerian"])
@pytest.mark.large
@pytest.mark.row("`kinestack magnify` by `{method}`, 3,000 colour frames of 720p")
def test_a_long_video_stays_within_a_gigabyte(measure, benchmark, long_video, tmp_path, method):
    options = f"--method {method} --band 90,130 --fps 1000 --device cpu".split()
    peak = benchmark.pedantic(run_command, ("magnify", long_video, "-o", tmp_path, *options))
    measure.record(
        "frames a second", 3000 / measure.record("kinestack", benchmark.stats["max"], "s")
    )
    measure.record("peak", peak, "MB")
    measure.require("peak", most=1000)
