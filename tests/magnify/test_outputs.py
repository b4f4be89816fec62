import tracemalloc

import h5py
import numpy as np
import pytest
import tifffile

import kinestack as ks
from kinestack import io
from kinestack.io import scratch
from tests.magnify.films import FPS, shifted, texture, tone

SETTINGS = (8, 12), 10, FPS


@pytest.fixture(scope="module")
def grey():
    return shifted(texture((33, 46)), tone(10, 40)).round().astype(np.uint8)


@pytest.fixture(scope="module")
def colour(grey):
    return (grey[..., None] * [1.0, 0.7, 0.4]).astype(np.uint8)


def channels(path, **options):
    return np.stack([ks.open(path, channel=c, **options)[:] for c in range(3)], axis=3)


@pytest.mark.parametrize("suffix", ["mkv", "h5", "npy", "tif", "zarr"])
def test_lossless_files_hold_the_very_frames(tmp_path, grey, colour, suffix):
    ks.magnify.riesz(grey, *SETTINGS, out=tmp_path / f"g.{suffix}", side_by_side=True)
    expected = np.concatenate([grey, ks.magnify.riesz(grey, *SETTINGS)], axis=2)
    np.testing.assert_array_equal(ks.open(tmp_path / f"g.{suffix}")[:], expected)
    ks.magnify.riesz(colour, *SETTINGS, out=tmp_path / f"c.{suffix}")
    found = channels(tmp_path / f"c.{suffix}", axes="THWC" if suffix in ("h5", "npy") else None)
    np.testing.assert_array_equal(found, ks.magnify.riesz(colour, *SETTINGS))


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "tif"])
def test_a_colour_file_keeps_its_colours_and_its_selection(tmp_path, colour, suffix):
    path, selection = tmp_path / f"in.{suffix}", {"frames": slice(1, 37), "roi": np.s_[3:30, 5:44]}
    ks.magnify.riesz(colour, (8, 12), 0, FPS, out=path)
    expected = channels(path, **selection)
    back = ks.magnify.riesz(ks.open(path, **selection), (8, 12), 0, FPS)
    np.testing.assert_allclose(back, expected, atol=1 if suffix == "mp4" else 0)
    assert ks.magnify.riesz(ks.open(path, channel="luma"), (8, 12), 0, FPS).ndim == 3


def test_a_video_too_long_to_keep_is_decoded_once_for_each_pass(tmp_path, monkeypatch, grey):
    from kinestack.io.formats import video

    ks.magnify.riesz(np.tile(grey, (20, 1, 1)), (8, 12), 0, FPS, out=tmp_path / "in.mkv")
    expected = ks.magnify.riesz(tmp_path / "in.mkv", *SETTINGS)
    opened, decoder = [], video._Decoder
    monkeypatch.setattr(scratch, "free_bytes", lambda: 0)
    monkeypatch.setattr(video, "RECENT_BYTES", 1)
    monkeypatch.setattr(video, "_Decoder", lambda *given: opened.append(given) or decoder(*given))
    np.testing.assert_array_equal(ks.magnify.riesz(tmp_path / "in.mkv", *SETTINGS), expected)
    assert len(opened) <= 6  # The screening reads the opening, and then all frames.


def test_other_layouts_and_types_agree(tmp_path, grey, colour):
    expected = ks.magnify.riesz(colour, *SETTINGS)
    with h5py.File(tmp_path / "c.h5", "w") as file:
        for frames in (file.create_dataset("c", data=colour), np.asfortranarray(colour)):
            np.testing.assert_array_equal(ks.magnify.riesz(frames, *SETTINGS), expected)
    unrounded = ks.magnify.riesz(grey, *SETTINGS, out=np.empty(grey.shape, np.float32))
    for level, scale in ((1e9, 1), (0, 1e-25), (0, 1e25)):
        found = ks.magnify.riesz(level + scale * grey.astype(float), *SETTINGS)
        np.testing.assert_allclose((found - level) / scale, unrounded, atol=0.01)


def test_twelve_bits_do_not_come_out_black_and_white_does_not_wrap(tmp_path, grey):
    record = ks.magnify.write(
        grey * np.uint16(16), tmp_path / "a.mp4", "riesz", band=(8, 12), fps=FPS
    )
    shown = ks.open(tmp_path / "a.mp4")
    assert shown.fps == 30 and np.ptp(shown[:]) > 240 and "black and white" in record.notes[-1]
    harsh = (4 * (grey.astype(int) - 96)).clip(0, 255).astype(np.uint8)
    floats = ks.magnify.riesz(harsh, *SETTINGS, out=np.empty(grey.shape, np.float32))
    assert floats.min() < -1 and floats.max() > 256
    np.testing.assert_allclose(ks.magnify.riesz(harsh, *SETTINGS), floats.clip(0, 255), atol=0.501)


def test_memory_does_not_grow_with_the_length(tmp_path, grey):
    """The screening's probes do, by about 2 kB a frame whatever its size."""
    peaks = []
    for repeats in (15, 15, 120):
        tifffile.imwrite(tmp_path / "in.tif", np.tile(grey, (repeats, 2, 2)))
        stack = ks.open(tmp_path / "in.tif")
        tracemalloc.start()
        ks.magnify.riesz(stack, *SETTINGS, out=tmp_path / "out.npy", overwrite=True, screen=False)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + stack.nbytes / 10


def test_a_gain_that_shows_nothing_is_explained():
    frames = shifted(texture((33, 46)), tone(10, 40, 0.001))
    with pytest.warns(UserWarning, match=r"Nothing will show.*gain of about") as caught:
        ks.magnify.riesz(frames, (8, 12), 2, FPS)
    ks.magnify.riesz(
        frames, (8, 12), float(str(caught[0].message).split("about ")[1].split(".")[0]), FPS
    )
    for still in (frames[[0] * 40], 0 * frames):
        with pytest.warns(UserWarning, match="no pixel"):
            np.testing.assert_array_equal(ks.magnify.phase(still, *SETTINGS), still)
    with pytest.warns(UserWarning, match="lower amplitude"):
        ks.magnify.eulerian(frames, *SETTINGS, amplitude=50)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"band": (40, 60)}, "Nyquist limit of 50 Hz"),
        ({"band": (0.5, 1)}, "less than one cycle"),
        ({"band": (12, 8)}, "low edge"),
        ({"fps": None}, "frame rate"),
        ({"gain": np.nan}, "gain is"),
        ({"levels": 5}, "too many levels"),
        ({"smoothing": -1}, "smoothing is"),
        ({"method": "rice"}, "method is"),
        ({"region": np.s_[:20, :20]}, "use the method large-motion"),
        ({"method": "large_motion", "region": np.s_[:99, :20]}, "out of range"),
        ({"method": "large_motion", "model": "rigid"}, "model is"),
        ({"method": "eulerian", "amplify": "colour", "band": None}, "only for motion"),
        ({"out": "a.avi"}, "end its name in .mp4"),
        ({"out": np.empty((40, 33, 46), np.int8)}, "uint8 or floats"),
        ({"out": "a.mp4", "playback": 0}, "playback rate"),
        ({"memory": "100kB"}, "raise memory"),
    ],
)
def test_bad_options_get_their_cause_and_leave_no_file(tmp_path, monkeypatch, grey, options, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ks.InputError, match=cause):
        ks.magnify.write(grey, **{"out": "a.mp4", "band": (8, 12), "fps": FPS} | options)
    assert not list(tmp_path.iterdir())


def test_bad_frames_get_their_cause_and_nothing_is_lost(tmp_path, grey):
    noise = np.random.default_rng(0).integers(0, 4, grey.shape, np.uint8)
    with pytest.raises(ks.InputError, match="no band was found"):
        ks.magnify.phase(grey[0] + noise, fps=FPS)
    with pytest.raises(ks.InputError, match="lost in frame 20"):
        ks.magnify.large_motion(np.concatenate([grey[:20], 60 * noise[20:]]), *SETTINGS)
    gaps = grey.astype(np.float32)
    gaps[13, 5, 5] = np.nan
    with pytest.raises(ks.InputError, match="frame 13 holds NaN"):
        ks.magnify.riesz(gaps, *SETTINGS, out=tmp_path / "a.h5", screen=False)
    assert not list(tmp_path.iterdir())
    with pytest.warns(ks.RecordingWarning, match="NaN"):
        assert np.isfinite(ks.magnify.riesz(gaps, *SETTINGS)).all()
    with pytest.raises(ks.InputError, match="shares memory"):
        ks.magnify.riesz(grey, *SETTINGS, out=grey)
    with io.write_stack(path := tmp_path / "in.h5", grey.shape, grey.dtype) as out:
        out[:] = grey
    with pytest.raises(ks.InputError, match="exists"):
        ks.magnify.riesz(grey, *SETTINGS, out=path)
    with pytest.raises(ks.InputError, match="replace the input"):
        ks.magnify.riesz(path, *SETTINGS, out=path, overwrite=True)


def test_a_hot_pixel_neither_blackens_the_video_nor_hides_the_change(tmp_path, grey):
    hot = grey * np.uint16(4)
    hot[:, 5, 5] = 65535
    record = ks.magnify.write(hot, tmp_path / "a.mp4", "riesz", band=(8, 12), gain=20, fps=FPS)
    assert ks.open(tmp_path / "a.mp4")[:].std() > grey.std()
    assert not any("Nothing will show" in note for note in record.notes)


def test_a_change_that_is_too_small_is_blamed_on_the_gain(grey):
    with pytest.warns(UserWarning, match="gain of about"):
        ks.magnify.riesz(grey, (8, 12), 1e-6, FPS)
    dim = shifted(texture((33, 46)) / 8, tone(10, 40)).round().astype(np.uint8)
    with pytest.warns(UserWarning, match="gain of about"):
        np.testing.assert_array_equal(ks.magnify.riesz(dim, (8, 12), 1, FPS), dim)


@pytest.mark.parametrize("seed", range(4))
def test_the_slice_runs_along_the_motion(seed):
    for direction, kind in (((1, 0), "row"), ((0, 1), "column")):
        frames = shifted(texture((40, 48), seed=seed), tone(10, 20, direction=direction))
        record = ks.magnify.write(
            frames, np.empty_like(frames), "riesz", band=(8, 12), gain=20, fps=FPS
        )
        assert record.line[0] == kind


def test_out_is_not_the_stack_by_another_handle_nor_read_only(tmp_path, grey):
    np.save(path := tmp_path / "in.npy", grey)
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["in"], file["out"] = grey, grey
        mapped = np.load(path, "r+")
        for stack, out in ((file["in"], file["in"]), (path, mapped), (np.load(path, "r"), mapped)):
            with pytest.raises(ks.InputError, match="shares memory"):
                ks.magnify.riesz(stack, *SETTINGS, out=out)
        assert (ks.magnify.riesz(file["in"], *SETTINGS, out=file["out"])[:] != grey).any()
    with pytest.raises(ks.InputError, match="read-only"):
        ks.magnify.riesz(grey, *SETTINGS, out=np.load(path, "r"))


def test_out_is_not_the_array_behind_a_wrapped_stack(grey):
    xarray = pytest.importorskip("xarray")
    frames = grey.astype(np.float32)
    model = ks.pca.fit(frames)
    for stack in (ks.io.wrap(frames), xarray.DataArray(frames, dims=("time", "y", "x"))):
        with pytest.raises(ks.InputError, match="shares memory"):
            ks.magnify.riesz(stack, *SETTINGS, out=frames)
        with pytest.raises(ks.InputError, match="shares memory"):
            model.reconstruct(stack, [1], out=frames)
    np.testing.assert_array_equal(frames, grey)
