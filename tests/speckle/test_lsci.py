import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from scipy import integrate, ndimage, signal

import kinestack as ks
from kinestack import backend
from tests import stacks
from tests.reference import assert_close

SMALL = (12, 13, 21)
CPU = {"device": "cpu", "out": None}


def expected(stack, window, depth=1, step=1, edges="shrink", mask=None):
    """K from each window's own samples."""
    half, images = window // 2, []
    for start in range(0, len(stack) - depth + 1, step):
        part = stack[start : start + depth].astype(float)
        used = np.isfinite(part).all(axis=0) & (True if mask is None else mask)
        how = {"mode": "symmetric"} if edges == "reflect" else {"constant_values": np.nan}
        padded = np.pad(np.where(used, part, np.nan), ((0, 0), (half, half), (half, half)), **how)
        views = sliding_window_view(padded, (depth, window, window))[0][used]
        views = views.reshape(len(views), -1)
        mean, image = np.nanmean(views, axis=1), np.full(used.shape, np.nan)
        defined = (mean > 0) & (np.isfinite(views).sum(axis=1) > 1)
        image[used] = np.nanstd(views, axis=1) / np.where(defined, mean, np.nan)
        if edges == "nan":
            image[~ndimage.minimum_filter(np.ones_like(used), window, mode="constant")] = np.nan
        images.append(image)
    return np.stack(images)


@pytest.mark.parametrize(("kind", "dtype"), stacks.HARD, ids=stacks.HARD_IDS)
@pytest.mark.parametrize(("window", "depth"), [(7, 1), (1, 5), (3, 4)])
def test_contrast_matches_float64(kind, dtype, window, depth):
    stack = kind(SMALL, dtype)
    found = ks.speckle.contrast(stack, window, depth)
    assert found.dtype == np.float32
    assert_close(found, expected(stack, window, depth), 1e-5)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.tuples(st.integers(3, 9), st.integers(1, 20), st.integers(1, 30)),
    st.sampled_from([1, 3, 4, 6, 7, 12]),
    st.integers(1, 3),
    st.integers(1, 4),
    st.sampled_from(["shrink", "reflect", "nan"]),
    st.booleans(),
)
def test_any_window_step_and_edges(shape, half, depth, step, edges, masked):
    rng = np.random.default_rng(half)
    stack, mask = rng.integers(0, 256, shape, np.uint8), rng.random(shape[1:]) > 0.3 * masked
    mask[0, 0] = True
    options = {"step": step, "edges": edges, "mask": mask}
    found = ks.speckle.contrast(stack, 2 * half + 1, depth, device="cpu", **options)
    assert_close(found, expected(stack, 2 * half + 1, depth, **options), 1e-5)


def test_reflected_edges_are_scipys(device):
    stack = stacks.lively(SMALL)
    mean, square = (ndimage.uniform_filter(stack**p * 1.0, (1, 9, 9)) for p in (1.0, 2.0))
    found = ks.speckle.contrast(stack, 9, edges="reflect", device=device)
    assert_close(found, np.sqrt(square - mean**2) / mean, 1e-5)


@pytest.mark.parametrize("window", [13, 15])
def test_the_brightest_bytes_do_not_overflow(window):
    stack = np.random.default_rng(0).choice(np.uint8([0, 255, 255, 255]), (2, 20, 20))
    stack[1] = 255
    assert_close(ks.speckle.contrast(stack, window), expected(stack, window), 1e-6)


@pytest.mark.parametrize(
    ("dtype", "window", "depth"),
    [
        *(("uint8", 1, depth) for depth in (181, 182)),
        *(("uint8", 3, depth) for depth in (20, 21, 60, 61)),
        *(("uint16", 1, depth) for depth in (1024, 1025)),
    ],
)
def test_the_brightest_values_do_not_overflow_in_time(dtype, window, depth):
    top = np.iinfo(dtype).max
    stack = np.random.default_rng(0).choice(np.array([0, top], dtype), (depth + 9, 4, 9))
    stack[:, :, 3:], stack[depth // 2, 3, 8] = top, top - 1
    found, wanted = ks.speckle.contrast(stack, window, depth), expected(stack, window, depth)
    np.testing.assert_allclose(found, wanted, rtol=1e-5)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize(("window", "step"), [(3, 1), (3, 2), (3, 7), (1, 2)])
def test_batches_of_windows_join_up(dtype, window, step):
    stack, reports = stacks.lively((200, 13, 21), dtype), []
    wanted, out = expected(stack, window, 5, step), np.empty((195 // step + 1, 13, 21), np.float32)
    options = {"step": step, "device": "cpu", "memory": 150_000}
    found = ks.speckle.contrast(stack, window, 5, progress=lambda *r: reports.append(r), **options)
    assert_close(found, wanted, 1e-5)
    done = [part / whole for stage, part, whole in reports if stage != "survey"]
    assert done == sorted(done) and done[-1] == 1
    curves = ks.speckle.perfusion(stack, window, 5, out=out, **options).curves
    assert_close(out, wanted, 1e-5)
    assert_close(curves["contrast"][:, 0] ** 2, (wanted**2).mean(axis=(1, 2)), 1e-5)


@pytest.mark.parametrize(("window", "depth"), [(7, 1), (1, 4), (3, 4)])
def test_a_nan_affects_only_its_own_windows(device, window, depth):
    clean = stacks.lively(SMALL, "float32")
    stack = clean.copy()
    stack[6, 5, 9], stack[0, 0, 0] = np.nan, np.inf
    found = ks.speckle.contrast(stack, window, depth, device=device)
    assert_close(found, expected(stack, window, depth), 1e-5)
    touched = ndimage.maximum_filter(~np.isfinite(stack), (1, window, window))
    touched = sliding_window_view(touched, depth, 0).any(axis=-1)
    before = ks.speckle.contrast(clean, window, depth, device=device)
    np.testing.assert_array_equal(found[~touched], before[~touched])


@pytest.mark.parametrize(("window", "depth"), [(7, 1), (1, 7), (3, 3)])
@pytest.mark.parametrize("level", [np.float32(0.1), np.float32(3e11), np.uint16(65521)])
def test_a_flat_field_has_no_contrast_and_black_has_none_defined(window, depth, level):
    stack = np.full((7, 9, 30), level)
    stack[:, :, 15:] = 0
    found = ks.speckle.contrast(stack, window, depth)
    assert (found[:, :, :11] == 0).all()
    assert np.isnan(found[:, :, 19:]).all()


def test_doubles_keep_their_digits():
    stack = stacks.lively(SMALL, "float64") * 1e100
    assert_close(ks.speckle.contrast(stack), expected(stack, 7), 1e-12)


def test_slight_contrast_on_a_bright_level_is_resolved():
    stack = (60000 + np.random.default_rng(0).integers(0, 2, SMALL)).astype(np.uint16)
    for window, depth in [(7, 1), (1, 9), (3, 9)]:
        found = ks.speckle.contrast(stack, window, depth)
        assert_close(found, expected(stack, window, depth), 1e-3 if window == 3 else 1e-5)


@pytest.mark.parametrize(("window", "depth", "step"), [(7, 1, 3), (1, 4, 2), (3, 4, 1)])
def test_files_budgets_and_outputs_change_nothing(device, tmp_path, window, depth, step):
    stack = stacks.lively((24, 40, 64))
    np.save(tmp_path / "s.npy", stack)
    options = {"step": step, "device": device, "memory": "250kB"}
    whole = ks.speckle.contrast(stack, window, depth, step=step, device="cpu")
    assert_close(ks.speckle.contrast(tmp_path / "s.npy", window, depth, **options), whole, 1e-6)
    with ks.speckle.contrast(stack, window, depth, out=tmp_path / "k.npy", **options) as written:
        assert_close(np.asarray(written), whole, 1e-6)


def test_one_image_stays_an_image_where_it_lives(device, xp):
    image = stacks.lively(SMALL)[:1]
    found = ks.speckle.contrast(xp.asarray(image[0]), device=device)
    assert isinstance(found, xp.ndarray)
    assert_close(backend.to_host(found), expected(image, 7)[0], 1e-6)


@pytest.mark.parametrize(("window", "depth"), [(7, 1), (1, 4), (3, 4)])
def test_perfusion_averages_the_squared_contrast(device, xp, window, depth):
    stack, mask = stacks.lively(SMALL), stacks.disc(SMALL[1:])
    out = xp.empty((12 // depth, *SMALL[1:]), np.float32)
    options = {"mask": mask, "regions": [np.s_[2:9, 5:]], "out": out, "device": device}
    options["saturation_level"] = 256
    found = ks.speckle.perfusion(xp.asarray(stack), window, depth, exposure=0.01, **options)
    assert all(isinstance(a, xp.ndarray) for a in (*found.maps.values(), *found.curves.values()))
    found, each = found.to_host(), expected(stack, window, depth, depth, mask=mask)
    assert_close(backend.to_host(out), each, 1e-5)
    assert_close(found.maps["contrast"] ** 2, (each**2).mean(axis=0), 1e-5)
    curve = np.sqrt(np.nanmean(each[:, 2:9, 5:] ** 2, (1, 2)))[:, None]
    assert_close(found.curves["contrast"], curve, 1e-5)
    assert_close(found.levels["contrast"] ** 2, (curve**2).mean(axis=0), 1e-5)
    on_cpu = ks.speckle.perfusion(stack, window, depth, exposure=0.01, **options | CPU)
    for name, image in on_cpu.maps.items():
        assert_close(found.maps[name], image, 1e-3, name)
        assert_close(found.curves[name], on_cpu.curves[name], 1e-3, name)


@pytest.mark.parametrize(("model", "power"), [("exponential", 1), ("gaussian", 2)])
def test_correlation_time_inverts_the_blur_integral(device, xp, model, power):
    times = np.geomspace(1e-3, 8, 30)

    def blur(t, time):
        return 2 * (1 - t) * np.exp(-2 * (t / time) ** power)

    squares = [integrate.quad(blur, 0, min(1, 30 * time), (time,))[0] for time in times]
    blurs = xp.asarray(np.sqrt(0.6 * np.array(squares)))
    found = ks.speckle.correlation_time(blurs, 5.0, beta=0.6, model=model)
    np.testing.assert_allclose(backend.to_host(found), 5 * times, rtol=1e-5)


def test_contrasts_without_a_time_or_a_flow_are_nan():
    blurs = np.float32([0, -0.1, np.nan, np.inf, 1, 1.2, 1e-30])
    assert np.isnan(ks.speckle.correlation_time(blurs[:6], 1)).all()
    assert np.isnan(ks.speckle.flow_index(blurs[[0, 1, 2, 6]])).all()
    assert ks.speckle.flow_index(0.5) == 4
    assert ks.speckle.correlation_time(0.1, 1).shape == ()


@pytest.mark.parametrize(("ratio", "grain"), [(2, 2), (4, 3), (15, 2)])
def test_the_time_is_recovered_from_contrast_and_exposure(ratio, grain):
    times = np.where(np.arange(96) < 48, 1, 2) * 0.005 / ratio
    film = ks.simulate.dynamic_speckle((24, 160, 96), times, exposure=0.005, fps=25, grain=grain)
    halves = [np.s_[:, :44], np.s_[:, 52:]]
    for window, depth in [(7, 1), (1, 12), (3, 4)]:
        found = ks.speckle.perfusion(film.stack, window, depth, exposure=0.005, regions=halves)
        np.testing.assert_allclose(found.levels["correlation_time"], times[[0, -1]], rtol=0.1)


@pytest.mark.parametrize("beta", [1, 0.25])
def test_a_still_sample_gives_beta(beta):
    image = np.random.default_rng(0).gamma(1 / beta, 1000, (300, 300)).astype(np.uint16)
    found = ks.speckle.perfusion(image, 7).levels["corrected_k2"]
    assert found.item() == pytest.approx(beta, rel=0.02)


@pytest.mark.parametrize(("time", "noise"), [(2, 0), (5, 0), (5, 0.3), (15, 0.1)])
def test_the_time_is_recovered_from_the_autocorrelation(device, time, noise):
    rng, kept = np.random.default_rng(time), np.exp(-1 / time)
    field = signal.lfilter([(1 - kept**2) ** 0.5], [1, -kept], rng.normal(size=(700, 20, 30, 2)), 0)
    light = (field[100:] ** 2).mean(axis=-1) + noise * rng.normal(size=(600, 20, 30))
    found = ks.speckle.autocorrelation_time(light.astype(np.float32), 50, device=device)
    assert np.isfinite(found).mean() > 0.95
    assert np.nanmedian(found) == pytest.approx(time / 50, rel=0.1)


@pytest.mark.parametrize("time", [5, 20, 40, 80])
def test_a_short_record_does_not_shorten_the_median_time(time):
    rng, kept = np.random.default_rng(time), np.exp(-1 / time)
    kicks = rng.normal(size=(400, 30, 50, 2))
    kicks[0] /= (1 - kept**2) ** 0.5
    light = (signal.lfilter([1], [1, -kept], kicks, 0) ** 2).sum(axis=-1)
    found = ks.speckle.autocorrelation_time(light.astype(np.float32))
    assert np.nanmedian(found) == pytest.approx(time, rel=0.08)


@pytest.mark.parametrize("lost", [np.s_[6, ::5, ::7], np.s_[6], np.s_[0]], ids=str)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_lost_samples_do_not_shorten_the_time_elsewhere(lost, value):
    film = ks.simulate.dynamic_speckle((12, 96, 96), 1e-3, exposure=5e-3, fps=50, grain=3)
    stack = film.stack.astype(np.float32)
    stack[lost] = value
    found = ks.speckle.perfusion(stack, exposure=5e-3)
    assert found.grain == pytest.approx(3, rel=0.15)
    assert found.levels["correlation_time"].item() == pytest.approx(1e-3, rel=0.1)


@pytest.mark.parametrize("time", [8, 50])
def test_the_autocorrelation_of_a_gaussian_decay(time):
    noise = np.random.default_rng(0).normal(size=(600, 20, 30, 2))
    light = (ndimage.gaussian_filter1d(noise, time / 2, axis=0, mode="wrap") ** 2).sum(axis=-1)
    found = ks.speckle.autocorrelation_time(light.astype(np.float32), model="gaussian")
    assert np.nanmedian(found) == pytest.approx(time, rel=0.07)


@pytest.mark.parametrize(("frames", "time"), [(40, 400), (128, 200), (128, 10_000), (300, 3000)])
def test_a_time_beyond_the_record_is_not_resolved_but_bounded(device, frames, time):
    times = np.where(np.arange(96) < 48, time, frames / 16) / 10
    film = ks.simulate.dynamic_speckle((frames, 48, 96), times, exposure=1e-3, fps=10)
    stack = np.random.default_rng(0).poisson(film.stack).astype(np.uint16)
    found, bound = ks.speckle.autocorrelation_time(stack, 10, return_bound=True, device=device)
    slow, fast = np.s_[:, :38], np.s_[:, 58:]
    assert np.isfinite(found[slow]).mean() < 0.03
    assert np.isfinite(bound[slow]).mean() > 0.97
    assert frames / 60 < np.nanmin(bound) <= np.nanmax(bound) <= frames / 40
    assert np.isnan(bound[fast]).all()
    assert frames < 100 or np.nanmedian(found[fast]) == pytest.approx(frames / 160, rel=0.1)


def test_a_slow_gaussian_decay_is_not_resolved():
    noise = np.random.default_rng(0).normal(size=(1500, 24, 24, 2))
    light = (ndimage.gaussian_filter1d(noise, 150, axis=0, mode="wrap")[:64] ** 2).sum(axis=-1)
    found, bound = ks.speckle.autocorrelation_time(light, model="gaussian", return_bound=True)
    assert np.isnan(found).all()
    assert (bound == 16).all()


def test_both_estimates_agree_on_one_recording():
    film = ks.simulate.dynamic_speckle((300, 64, 64), 0.02, exposure=0.01, fps=100)
    by_lag = np.nanmedian(ks.speckle.autocorrelation_time(film.stack, film.fps))
    by_blur = ks.speckle.perfusion(film.stack, 15, 300, exposure=0.01).curves["correlation_time"]
    np.testing.assert_allclose([by_lag, by_blur.item()], 0.02, rtol=0.1)


def test_still_and_unresolved_pixels_have_no_time():
    stack = np.random.default_rng(0).integers(0, 256, (400, 10, 20), np.uint8)
    stack[:, :2] = 7
    found, bound = ks.speckle.autocorrelation_time(stack, return_bound=True)
    assert np.isnan(found[:2]).all()
    assert np.isnan(bound).all()
    assert np.isnan(found).mean() > 0.98


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"window": 4}, "odd"),
        ({"window": 1}, "raise window or depth"),
        ({"depth": 13}, "has only 12"),
        ({"step": 0}, "step is 0"),
        ({"edges": "wrap"}, "shrink, reflect or nan"),
        ({"exposure": 5, "fps": 30}, "longer than a frame"),
        ({"exposure": -1}, "exposure"),
        ({"beta": 0}, "beta"),
        ({"model": "cubic"}, "exponential or gaussian"),
        ({"out": np.empty((2, 2, 2))}, "out has shape"),
        ({"mask": np.zeros(SMALL[1:])}, "no pixel is left"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_option_gets_its_cause(options, cause):
    with pytest.raises(ks.InputError, match=cause):
        ks.speckle.perfusion(stacks.lively(SMALL), **options)
