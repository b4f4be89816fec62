from collections import Counter

import numpy as np
import pytest
from scipy import signal, stats

import kinestack as ks
from kinestack import backend
from tests import reference, stacks
from tests.reference import assert_close

EXTRA = ks.speckle.EXTRA_DESCRIPTORS


def test_every_array_of_bsltl_is_matched(data, device):
    peer = dict(np.load(data / "speckle/bsltl_finger.npz"))
    stack, points, n = peer.pop("stack"), peer.pop("random_points"), 128
    maps = ks.speckle.describe(stack, "all", ptd_power=3, mhi_threshold=5, device=device)
    assert tuple(maps) == ("decorrelation", *ks.speckle.DESCRIPTORS, *EXTRA)
    ours = {name: maps[name] for name in ("mean", "std", "contrast")}
    ours |= {"fujii": maps["fujii"] * 200 / (n - 1), "gd": maps["gd"] * 2 / (n * (n - 1))}
    theirs = "avd", "im", "rvd", "ptd_p3", "mhi_u5", "skew", "kurt"
    ours |= {f"graph{key}": maps[name] for key, name in zip(theirs, ("avd", *EXTRA), strict=True)}
    for prefix, choice in {
        "row": {"row": 32},
        "col": {"column": 36},
        "random": {"points": points},
    }.items():
        history = ks.speckle.time_history(stack, device=device, **choice)
        found = ks.speckle.cooccurrence(history, device=device)
        # BSLTL takes its indices from 1 for the grey levels.
        shifted = ks.speckle.cooccurrence(history + np.uint16(1), device=device).scalars
        p, q = found.scalars, found.row_scalars
        ours |= {
            f"{prefix}_thsp": history,
            f"{prefix}_com": found.matrix,
            f"{prefix}_avd": [p["avd"], p["inertia"], p["avd_variance"], q["avd"]],
            f"{prefix}_im": [p["inertia"], q["inertia"]],
            f"{prefix}_rvd": [p["rvd"], p["inertia"], p["rvd_variance"], q["rvd"]],
            f"{prefix}_numad": [shifted["numad"], shifted["numad_squared"]],
        }
        if prefix == "row":
            assert p["numad"] == pytest.approx(0.09557, abs=5e-6)
            for kind in ("cosine", "pearson"):
                ours[f"row_corr_{kind}"] = ks.speckle.correlation_curve(
                    history, kind, device=device
                )
    assert set(ours) == set(peer)
    for name, values in peer.items():
        np.testing.assert_allclose(ours[name], values, rtol=1e-5, atol=1e-12, err_msg=name)


@pytest.mark.parametrize(("kind", "dtype"), stacks.HARD, ids=stacks.HARD_IDS)
def test_extra_maps_match_float64(kind, dtype):
    stack, threshold = kind(dtype=dtype), 1e-5 if dtype == "float32" else 1
    found = ks.speckle.describe(stack, EXTRA, mhi_threshold=threshold)
    for name, image in reference.extra_maps(stack, threshold=threshold).items():
        assert_close(found[name], image, 1e-5, name)


@pytest.mark.parametrize("power", [0.5, 8])
def test_any_power_of_signed_differences(power):
    stack = stacks.lively(dtype="uint16").astype(np.int32) - 30000
    found = ks.speckle.describe(stack, ["ptd", "skewness", "kurtosis"], ptd_power=power)
    assert_close(found["ptd"], reference.extra_maps(stack, power)["ptd"], 1e-5)
    assert_close(found["skewness"], stats.skew(stack), 1e-5)
    assert_close(found["kurtosis"], stats.kurtosis(stack, fisher=False), 1e-5)


def test_filtered_sequences_have_extra_maps_too(device):
    stack, names = stacks.lively(), ["kurtosis", "gd", "ptd", "rvd"]
    result = ks.speckle.analyze(stack, classes=(3, 9), descriptors=names, device=device)
    vectors = reference.pca(stack)[1]
    for sequence, ranks in result.classes.items():
        filtered = reference.filtered(stack, vectors, ranks)
        expected = reference.maps(stack, filtered) | reference.extra_maps(filtered)
        assert list(result.maps[sequence]) == names
        for name in names:
            assert_close(result.maps[sequence][name], expected[name], 1e-4, f"{sequence} {name}")


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint16", "float32", "int64"])
def test_histories_keep_their_type_and_place(device, xp, dtype):
    stack = (stacks.lively() - np.int16(50 * (dtype[0] != "u"))).astype(dtype)
    for choice, expected in [
        ({"row": 3}, stack[:, 3].T),
        ({"column": 36}, stack[:, :, 36].T),
        ({"points": [(5, 1), (0, 9), (5, 1)]}, stack[:, [5, 0, 5], [1, 9, 1]].T),
    ]:
        history = ks.speckle.time_history(xp.asarray(stack), device=device, **choice)
        assert (isinstance(history, xp.ndarray), history.dtype) == (True, stack.dtype)
        np.testing.assert_array_equal(backend.to_host(history), expected)


def test_drawn_points_are_different_unmasked_and_repeatable():
    stack, mask = np.arange(23 * 37).reshape(1, 23, 37), stacks.disc((23, 37))
    first, again, other = (
        ks.speckle.time_history(stack, points=200, seed=seed, mask=mask)[:, 0] for seed in (1, 1, 2)
    )
    assert len(set(first)) == 200
    assert mask.ravel()[first].all()
    assert first.tolist() == again.tolist() != other.tolist()


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        *(("uint8", 0, 256), ("int8", -128, 128), ("uint16", 3000, 4096), ("uint16", 0, 65536)),
        *(("int16", -300, 300), ("int64", -(2**40), 2**40), ("float32", 0, 90), ("bool", 0, 2)),
    ],
)
def test_no_type_is_clipped(device, dtype, low, high):
    history = np.random.default_rng(0).integers(low, high, (30, 300)).astype(dtype)
    found = ks.speckle.cooccurrence(history, device=device)
    i, j = (part.astype(float).ravel() for part in (history[:, :-1], history[:, 1:]))
    rows, columns, counts = found.entries
    pairs = zip(found.levels[rows], found.levels[columns], strict=True)
    assert dict(zip(pairs, counts, strict=True)) == Counter(zip(i, j, strict=True))
    share = np.divide(abs(i - j), i + j, out=np.zeros(i.shape), where=i + j > 0)
    share = share if low >= 0 else share * np.nan
    terms = {"avd": abs(i - j), "inertia": (i - j) ** 2, "rvd": j - i, "numad": share}
    seen = Counter(i)
    for name, values in terms.items():
        np.testing.assert_allclose(found.scalars[name], values.mean(), rtol=1e-9)
        by_row = (values / [seen[level] for level in i]).sum()
        np.testing.assert_allclose(found.row_scalars[name], by_row, rtol=1e-9)


def test_fractions_are_binned_but_measured_exactly_and_gaps_are_left_out(device):
    history = np.random.default_rng(0).random((20, 200))
    history[3, 50] = np.nan
    found = ks.speckle.cooccurrence(history, 16, device=device)
    steps = np.diff(history)
    i, j = history[:, :-1][np.isfinite(steps)], history[:, 1:][np.isfinite(steps)]
    span = [np.nanmin(history), np.nanmax(history)]
    np.testing.assert_array_equal(found.matrix, np.histogram2d(i, j, 16, [span, span])[0])
    assert found.scalars["avd"] == pytest.approx(np.nanmean(abs(steps)), rel=1e-12)


def test_correlation_curves_match_their_definition(device):
    stack = stacks.lively((21, 9, 13), "uint16")
    x = stack.reshape(21, -1).astype(float)
    unit = x / np.linalg.norm(x, axis=1, keepdims=True)
    for kind, matrix in {"pearson": np.corrcoef(x), "cosine": unit @ unit.T}.items():
        by_lag = [matrix.diagonal(lag)[:10].mean() for lag in range(11)]
        for given in (stack, stack.reshape(21, -1).T):
            assert_close(
                ks.speckle.correlation_curve(given, kind, device=device), np.array(by_lag), 1e-9
            )
        found = ks.speckle.correlation_curve(stack, kind, reference=4, device=device)
        assert_close(found, matrix[4], 1e-9)


def test_a_blank_frame_is_left_out_of_the_curve():
    stack = stacks.lively((21, 9, 13))
    stack[3] = 9
    assert ks.speckle.correlation_curve(stack)[0] == pytest.approx(1)
    assert np.isnan(ks.speckle.correlation_curve(stack, reference=0)).nonzero()[0].tolist() == [3]


@pytest.mark.parametrize(("kind", "dtype"), stacks.HARD, ids=stacks.HARD_IDS)
def test_the_structure_function_matches_float64(kind, dtype):
    x, lags = kind(dtype=dtype), [1, 2, 5, 37, 44]
    expected = [((x[lag:] - x[:-lag].astype(float)) ** 2).mean(axis=0) for lag in lags]
    assert_close(ks.speckle.structure_function(x, lags), np.array(expected), 1e-6)


@pytest.mark.parametrize("edges", [[0, 2, 5, 10], [0.05, 0.1, 9.9]], ids=["wide", "narrow"])
@pytest.mark.parametrize("kind", [stacks.lively, stacks.nearly_static])
def test_bands_match_scipy(device, kind, edges):
    stack = kind((203, 5, 9), "uint16")
    x, found = stack - stack.mean(axis=0), ks.speckle.band_power(stack, edges, 20, device=device)
    for low, high, power in zip(edges, edges[1:], found, strict=False):
        band = {0: (high, "lowpass"), 5: (low, "highpass")}.get(low, ((low, high), "bandpass"))
        sections = signal.butter(4, *band, fs=20, output="sos")
        passed = signal.sosfilt(sections, x, axis=0)
        assert_close(power, (passed**2).mean(axis=0), 2e-5)
    both = signal.sosfilt(sections, passed[::-1], axis=0)[::-1]
    assert_close(ks.speckle.band_pass(stack, low, high, 20, device=device), both, 2e-5)


def test_bands_share_out_the_variance():
    stack = stacks.lively((800, 9, 11))
    total = ks.speckle.band_power(stack).sum(axis=0)
    assert np.median(total / stack.var(axis=0)) == pytest.approx(1, abs=0.02)


def test_dynamics_gathers_the_parts_and_is_saved_whole(device, tmp_path):
    stack, mask = stacks.lively(), stacks.disc((23, 37))
    ks.speckle.dynamics(stack, 10, row=9, bands=3, mask=mask, device=device).save(tmp_path / "r.h5")
    found = ks.load(tmp_path / "r.h5")
    history = stack[:, 9, mask[9]].T
    np.testing.assert_array_equal(found.history, history)
    assert found.cooccurrence.scalars == pytest.approx(ks.speckle.cooccurrence(history).scalars)
    assert_close(found.correlation["pearson"], ks.speckle.correlation_curve(history), 1e-9)
    assert found.lags.tolist() == [1, 2, 3, 4, 6, 8, 11, 16]
    assert_close(
        found.structure[0], np.where(mask, reference.extra_maps(stack)["inertia"], np.nan), 1e-6
    )
    assert_close(found.bands, ks.speckle.band_power(stack, 3, mask=mask), 1e-5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"row": 23}, "from 0 to 22"),
        ({"row": 1, "column": 1}, "only one"),
        ({"points": 10_000}, "points is 10000"),
        ({"points": [(0, 37)]}, "within 23×37"),
        ({"points": [1, 2]}, "pairs"),
        ({"row": 22, "mask": stacks.disc((23, 37))}, "are masked"),
        ({"bins": 1}, "bins is 1"),
        ({"lags": [45]}, "from 1 to 44"),
        ({"lags": []}, "no lag"),
        ({"bands": [0, 2]}, "0 to 0.5 cycles per frame"),
        ({"bands": [3, 1], "fps": 10}, "0 to 5 Hz"),
        ({"bands": "many"}, "rising edges"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_option_gets_its_cause(options, cause):
    with pytest.raises(ks.InputError, match=cause):
        ks.speckle.dynamics(stacks.lively(), **options)


def test_a_recording_too_long_for_its_curves_keeps_the_rest():
    found = ks.speckle.dynamics(stacks.lively((400, 5, 7)), bands=2, memory="4MB", device="cpu")
    assert (found.correlation, found.bands.shape) == ({}, (2, 5, 7))
    assert found.notes[-1].startswith("There are no correlation curves")


def test_a_slow_sample_has_no_islands_of_short_times():
    times = np.where(np.arange(96) < 64, 100, 8)[:, None]
    film = ks.simulate.dynamic_speckle((128, 96, 64), times, exposure=0.01, fps=1, seed=2)
    found = ks.speckle.autocorrelation_time(film.stack, screen=False)
    assert np.isfinite(found[:50]).mean() < 0.05
    assert np.nanmedian(found[74:]) == pytest.approx(8, rel=0.15)
