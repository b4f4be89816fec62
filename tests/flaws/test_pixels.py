"""Bad pixels of every shape are found, and the sharpest things in a scene are not."""

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy import ndimage

import kinestack as ks
from kinestack.quality.screening import FLOW, SPATIAL_SPECKLE, SPECKLE, VIBRATION
from tests.flaws.test_screening import SCENES, scene, screen, texture


def filmed(name, **options):
    light, treatment = scene(name)
    return ks.simulate.camera(light, bits=12, black_level=20, **options).frames, treatment


def bad_map(flaws, size):
    found = np.zeros(size, bool)
    found[tuple(np.concatenate([flaws.stuck, flaws.stamped]).T)] = True
    return found


SHAPES = {
    "a pair": (np.s_[20, 20:22], 4095),
    "a cluster": (np.s_[20:23, 20:23], 4095),
    "a corner": (np.s_[-1, -1], 4095),
    "two columns": (np.s_[:, 21:23], 0),
    "half a column": (np.s_[30:, 21], 4095),
    "the last column": (np.s_[:, -1], 0),
    "a row": (np.s_[21, :], 255),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", SCENES)
def test_stuck_pixels_are_found_in_any_shape(name, shape):
    (frames, treatment), (place, value) = filmed(name), SHAPES[shape]
    truth = np.zeros(frames.shape[1:], bool)
    truth[place] = True
    frames[:, truth] = value
    flaws, mended, _ = screen(frames, treatment)
    assert np.array_equal(bad_map(flaws, truth.shape), truth)
    if treatment.is_motion:
        assert np.abs(mended - 20.0 - scene(name)[0])[:, truth].mean() < 20


@pytest.mark.parametrize("memory", [None, "700kB"])
def test_a_cluster_is_filled_alike_on_any_device(device, memory):
    frames, _ = filmed("flow")
    frames[:, 7:10, 20:23] = frames[:, 30:33, 40:43] = 4095
    np.testing.assert_allclose(
        screen(frames, FLOW, device, memory)[1], screen(frames, FLOW)[1], 0, 1
    )


@pytest.mark.parametrize(
    "flaws", [{"stuck": 80, "bits": 12}, {"stuck": 9, "bits": 12, "lost": 0.03}]
)
def test_many_flaws_at_once_leave_a_vibration_as_it_is(flaws):
    film = ks.simulate.camera(scene("vibration")[0], stamp=True, black=1, torn=1, **flaws)
    assert ks.vibration.analyze(film.stack(100)).modes[0].amplitude == pytest.approx(0.05, rel=0.1)


def test_a_stuck_pixel_beside_a_dead_column_is_found_and_named():
    frames, treatment = filmed("speckle")
    frames[:, :, 50], frames[:, -1, 51] = 0, 400
    notes = screen(frames, treatment)[0].notes
    assert notes == ("81 stuck pixels were left out: in column 50; at (79, 51).",)


def test_a_frame_that_passes_for_sound_hides_no_stuck_pixel():
    light = ks.simulate.dynamic_speckle((14, 64, 64), 0.05, exposure=1, fps=1).stack
    film = ks.simulate.camera(light * (300 / light.mean()), bits=12, stuck=4, torn=1)
    assert np.array_equal(
        bad_map(screen(film.frames, SPATIAL_SPECKLE)[0], (64, 64)), film.bad_pixels
    )


@pytest.mark.parametrize("place", [np.s_[-1, -6:], np.s_[:2, :], np.s_[:3, :8], np.s_[0, :40]])
@pytest.mark.parametrize("name", SCENES)
def test_numbers_are_found_in_any_corner_and_in_several_rows(name, place):
    frames, treatment = filmed(name)
    truth = np.zeros(frames.shape[1:], bool)
    truth[place] = True
    frames[:, truth] = np.random.default_rng(0).integers(0, 2**16, frames[:, truth].shape)
    found = bad_map(screen(frames, treatment)[0], truth.shape)
    assert found[truth].all()
    assert np.array_equal(found.any(axis=1), truth.any(axis=1))


def test_a_clock_in_the_picture_is_not_heard():
    note = np.sin(2 * np.pi * 0.2 * np.arange(200))
    frames = ks.simulate.camera(texture(0.03 * note, blur=1.3)).frames
    for number, frame in enumerate(frames):
        box = Image.new("1", (48, 12))
        ImageDraw.Draw(box).text((1, 0), f"00:{number * 0.033:05.2f}", fill=1)
        frame[2:14, 2:50] = 255 * np.array(box)
    sound = ks.vibration.recover_sound(frames, fps=2200)
    assert len(sound.flaws.stamped) == 48 * 12
    assert abs(np.corrcoef(sound.signal, note)[0, 1]) > 0.9


def drawn(place, height, blur):
    """A sharp feature on a dark ground, as a lens gives it."""
    feature = np.zeros((64, 80))
    feature[place] = 1
    feature = ndimage.gaussian_filter(feature, blur)
    return 0.2 * scene("vibration")[0] + height * feature / feature.max()


def still_grains(mean):
    pattern = np.random.default_rng(0).exponential(mean, (128, 128))
    return np.broadcast_to(pattern, (30, 128, 128))


FEATURES = {
    "a star": (lambda: drawn(np.s_[30, 40], 200, 0.6), VIBRATION),
    "a clipped glint": (lambda: drawn(np.s_[30, 40], 600, 0.8), VIBRATION),
    "a marker": (lambda: drawn(np.s_[30:33, 40:43], 200, 0.6), VIBRATION),
    "a clipped string": (lambda: drawn(np.s_[:, 40], 400, 0.6), VIBRATION),
    "a bright strip at the top": (lambda: drawn(np.s_[:4], 200, 0.5), VIBRATION),
    "clipped grains of one pixel": (lambda: still_grains(45), SPECKLE),
    "dim grains of one pixel": (lambda: still_grains(5), SPECKLE),
}


@pytest.mark.parametrize("feature", FEATURES)
def test_a_sharp_feature_is_no_flaw(feature):
    light, treatment = FEATURES[feature]
    assert screen(ks.simulate.camera(light(), electrons=4).frames, treatment)[0] is None


@pytest.mark.parametrize("is_file", [False, True])
def test_a_single_nan_is_filled_in_for_motion(device, tmp_path, is_file):
    clean = ks.simulate.camera(scene("flow")[0]).frames.astype("f")
    frames = clean.copy()
    frames[31, 0, 5] = np.nan
    np.save(tmp_path / "a.npy", frames)
    found = ks.flow.features(tmp_path / "a.npy" if is_file else frames, device=device)
    assert found["magnitude"] == pytest.approx(ks.flow.features(clean)["magnitude"], rel=1e-3)


@pytest.mark.parametrize("band", [np.s_[-7:], np.s_[30:34], np.s_[:, :24]])
@pytest.mark.parametrize("name", SCENES)
def test_a_frame_with_a_lost_band_is_blank(name, band):
    frames, treatment = filmed(name)
    frames[17][band] = 0
    assert screen(frames, treatment)[0].blank.tolist() == [17]
