"""Running maps, held against `describe` and plain formulas on the same window."""

import threading

import numpy as np
import pytest

import kinestack as ks

RUNNING = ["mean", "std", "snr", "contrast", "avd", "fujii", "wgd", "inertia", "ptd"]


def noise(dtype, shape=(40, 6, 9), seed=0):
    top = np.iinfo(dtype).max if np.dtype(dtype).kind == "u" else 1000
    return np.random.default_rng(seed).integers(0, top + 1, shape).astype(dtype)


def assert_described(live, frames, **options):
    expected = ks.speckle.describe(frames, live.descriptors, device="cpu", **options)
    found = live.maps
    assert list(found) == list(expected)
    for name, image in expected.items():
        assert found[name].dtype == image.dtype
        np.testing.assert_allclose(found[name], image, 2e-5, err_msg=name)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("window", [2, 4, 11])
def test_the_maps_are_those_of_the_last_frames(device, dtype, window):
    frames = noise(dtype)
    options = {"wgd_weights": (1, 0.3, 2, 0.5), "ptd_power": 2}
    live = ks.speckle.Live([*RUNNING, "gd", "mhi", "lasca"], window, device=device, **options)
    for start, stop in [(0, 2), (2, 3), (3, 9), (9, 10), (10, 39), (39, 40)]:
        live.push(frames[start] if stop == start + 1 else frames[start:stop])
        assert_described(live, frames[max(0, stop - window) : stop], **options)
    assert live.count == 40


def test_all_descriptors_can_be_asked_for():
    frames = ks.simulate.drying_coin((50, 32, 32)).stack
    live = ks.speckle.Live("all", 24, device="cpu")
    live.push(frames)
    expected = ks.speckle.describe(frames[-24:], "all", device="cpu")
    for name, image in live.maps.items():
        np.testing.assert_allclose(image, expected[name], 1e-4, 1e-5, err_msg=name)


def test_frames_that_have_left_leave_no_trace():
    live = ks.speckle.Live(RUNNING, 8, device="cpu")
    live.push(noise(np.uint16, (5000, 3, 5)))
    live.push(np.full((8, 3, 5), 60_001, np.uint16))
    maps = live.maps
    assert (maps.pop("mean") == 60_001).all() and np.isnan(maps.pop("snr")).all()
    assert not any(image.any() for image in maps.values())


def test_a_lost_sample_spoils_only_its_own_windows():
    frames = noise(np.float32)
    frames[3, 2, 2] = np.nan
    live = ks.speckle.Live("avd", 5, device="cpu")
    live.push(frames[:6])
    assert np.isnan(live.maps["avd"]).sum() == 1
    live.push(frames[6:9])
    np.testing.assert_allclose(live.maps["avd"], np.abs(np.diff(frames[4:9], axis=0)).mean(0), 1e-6)


def test_neither_the_cameras_buffer_nor_earlier_maps_are_shared():
    frames, buffer = noise(np.uint8), np.empty((6, 9), np.uint8)
    live, seen = ks.speckle.Live(["avd", "range"], 3, device="cpu"), []
    for frame in frames[:6]:
        buffer[...] = frame
        live.push(buffer)
        seen += [live.maps] if live.count >= 3 else []
    for k, maps in enumerate(seen):
        np.testing.assert_array_equal(maps["range"], np.ptp(frames[k : k + 3], axis=0))
        steps = np.diff(frames[k : k + 3].astype(float), axis=0)
        np.testing.assert_array_equal(maps["avd"], np.abs(steps).mean(axis=0))


def test_a_reader_never_sees_half_an_update():
    live = ks.speckle.Live(["avd", "std"], 4, device="cpu")
    blinking = np.resize(np.array([10, 30], np.uint8), 400)[:, None, None].repeat(64, 1)
    live.push(blinking[:4])
    camera = threading.Thread(target=lambda: [live.push(frame) for frame in blinking])
    camera.start()
    while camera.is_alive():
        maps = live.maps
        assert (maps["avd"] == 20).all() and (maps["std"] == 10).all()
    assert live.count == 404


def test_wrong_input_is_refused_and_changes_nothing():
    frames, live = noise(np.uint8), ks.speckle.Live("avd", 4, device="cpu")
    with pytest.raises(ks.InputError, match="two frames"):
        _ = live.maps
    live.push(frames[:4])
    for wrong in (frames[4, :3], frames[4].astype(np.uint16), np.ma.masked_less(frames[4], 200)):
        with pytest.raises(ks.InputError, match=r"earlier ones|masked"):
            live.push(wrong)
    assert_described(live, frames[:4])
    with pytest.raises(ks.InputError, match="window"):
        ks.speckle.Live("avd", 1)
    with pytest.raises(ks.InputError, match="avg"):
        ks.speckle.Live("avg", 4)
    with pytest.raises(ks.InputError, match="shorten it"):
        ks.speckle.Live("avd", 10**6, memory="10MB", device="cpu").push(frames)
