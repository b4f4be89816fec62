import subprocess
import sys

import numpy as np
import pytest

import kinestack as ks
from benchmarks.magnify import baseline
from kinestack import io

SETTINGS = (90, 130), 10, 1000

# The system's own figure for a child would include what it inherited before it began.
_PEAK = """
import sys
from kinestack.cli import main
assert main(sys.argv[1:]) == 0
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""


def swing(frames):
    return ks.vibration.displacement(np.asarray(frames), device="cpu")[:, 0].std()


@pytest.mark.parametrize(("shape", "target"), [((120, 512, 512), 3), ((500, 130, 170), 2)], ids=str)
def test_the_phase_method(measure, filmed, shape, target):
    frames, found = filmed(*shape), {}
    batch = max(1, 2**18 // frames[0].size)
    seconds = measure.ours(
        lambda: found.update(ours=ks.magnify.phase(frames, *SETTINGS, device="cpu")), 3
    )
    peer = measure.peer(
        "plenoptic", lambda: found.update(peer=baseline.on_plenoptic(frames, *SETTINGS, batch)), 1
    )
    assert swing(found["ours"]) == pytest.approx(11 * swing(frames), rel=0.1)
    assert swing(found["peer"]) > 1.5 * swing(frames)
    measure.record("frames a second", len(frames) / seconds)
    assert measure.record("ratio", peer / seconds) >= target


@pytest.mark.parametrize("method", ["riesz", "eulerian"])
def test_frames_a_second(measure, filmed, method):
    frames, magnify = filmed(398, 512, 512), getattr(ks.magnify, method)
    seconds = measure.ours(lambda: magnify(frames, *SETTINGS, device="cpu"), 3)
    assert measure.record("frames a second", len(frames) / seconds) >= 100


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
def test_a_long_video_stays_within_a_gigabyte(measure, benchmark, long_video, tmp_path, method):
    options = f"--method {method} --band 90,130 --fps 1000 --device cpu".split()
    command = [sys.executable, "-c", _PEAK, "magnify", long_video, "-o", tmp_path, *options]
    done = benchmark.pedantic(
        lambda: subprocess.run(command, check=True, capture_output=True, text=True), rounds=1
    )
    measure.record("frames a second", 3000 / benchmark.stats["median"])
    assert measure.record("resident", int(done.stdout.split()[-1]) * 1024 / 1e6, "MB") <= 1000
