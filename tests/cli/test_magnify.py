from pathlib import Path

import numpy as np
import pytest

import kinestack as ks
from kinestack.io import write_video
from tests.magnify.films import motion_of, phasor, shifted, texture, tone


@pytest.fixture
def clip(tmp_path):
    """A colour video of a 21 Hz vibration that was filmed at 100 fps, and plays at 25."""
    grey = shifted(texture((40, 48)), tone(21, 100))
    frames = grey[..., None] * [1.0, 0.8, 0.5] + np.random.default_rng(0).random((100, 40, 48, 3))
    with write_video(tmp_path / "in" / "v.mkv", frames.shape, fps=25) as out:
        out[:] = frames.astype(np.uint8)
    return "in/v.mkv"


def test_a_video_and_its_report(kinestack, clip):
    options = ["--method", "riesz", "--fps", "100", "--gain", "10", "--side-by-side"]
    found = kinestack.json("magnify", clip, "-o", "out", *options)
    assert found["low"] < 21 < found["high"]
    for channel in ("red", "blue"):
        before, after = (ks.open(f, channel=channel)[:].mean() for f in (clip, "out/magnified.mp4"))
        assert after == pytest.approx(before, abs=2)
    swing = motion_of(ks.open("out/magnified.mp4")[:, :, 48:] / 0.826, texture((40, 48)))
    assert abs(phasor(swing[:, 0], 21)) == pytest.approx(0.55, rel=0.15)

    record = ks.load("out/result.h5")
    kind, index = record.line
    line = np.take(ks.open(clip, channel="red")[:], index, 1 if kind == "row" else 2)
    np.testing.assert_array_equal(record.before[..., 0], line[: len(record.before)])
    assert record.after.std(axis=0).mean() > 4 * record.before.std(axis=0).mean()
    page = Path("out/report.html").read_text("utf-8")
    assert "slice.png" in page and "strongest mode" in page and "reduced to luma" not in page


def test_what_is_refused_and_what_is_explained(kinestack, clip):
    start = "magnify", clip, "-o", "out", "--band"
    assert "playback rate" in kinestack.refusal(*start, "18,24")
    assert "Nyquist limit of 12.5 Hz" in kinestack.refusal(*start, "18,24", "--fps", "file")
    assert "large-motion" in kinestack.refusal(*start, "18,24", "--fps", 100, "--region", "0:9,0:9")
    assert not Path("out").exists()
    options = (
        "--fps=100",
        "--gain=0.1",
        "--method=large-motion",
        "--region=4:36,4:44",
        "--roi=2:,1:",
        "--format=h5",
    )
    assert "Nothing will show" in kinestack(*start, "18,24", *options)
    assert np.abs(ks.load("out/result.h5").path).max() < 0.1 and Path("out/path.png").exists()
    assert ks.load("out/result.h5").parameters["region"] == ["2:34", "3:43"]


def test_a_batch_skips_what_is_done(tmp_path, clip):
    distributed = pytest.importorskip("distributed")
    options = {"method": "riesz", "band": (4, 6), "fps": "file", "suffix": "mkv"}
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client:
        for status in ("done", "skipped"):
            done = ks.batch("magnify", tmp_path / "in", tmp_path / "out", client=client, **options)
            assert [entry.status for entry in done.entries] == [status]
    assert ks.open(done.entries[0].folder / "magnified.mkv").shape == (100, 40, 48)


def test_the_tines_of_a_fork_swing_against_each_other(kinestack, data):
    (path,) = data.glob("motion/forks/tuning_hz128_fps500*")
    options = "--fps=500", "--frames=:250", "--roi=30:150,270:400", "--channel=luma", "--format=npy"
    found = kinestack.json("magnify", path, "-o", "out", *options)
    assert found["low"] < 128 < found["high"]
    frames = np.load("out/magnified.npy")
    left, right = (
        phasor(ks.vibration.displacement(frames, np.s_[25:105, part])[:, 0], 128 / 5)
        for part in (np.s_[16:67], np.s_[67:118])
    )
    assert min(abs(left), abs(right)) > 0.7 and (left / right).real < -0.5
