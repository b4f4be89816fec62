import numpy as np
import pytest
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline

import kinestack as ks
from kinestack.io import read_signal
from kinestack.vibration import fit_fabric, rod_modulus, spectrum_features
from tests.vibration.filming import film, tone

STEEL = {"length": 0.5, "density": 7850}


def ringing(lines, frames=8000, fps=1000):
    noise = np.random.default_rng(0).normal(0, 0.02, frames)
    return noise + sum(size * tone(frequency, frames, fps) for frequency, size in lines.items())


@pytest.mark.parametrize(
    ("section", "inertia_over_area"),
    [({"diameter": 0.004}, 0.004**2 / 16), ({"thickness": 0.002}, 0.002**2 / 12)],
)
@pytest.mark.parametrize("sizes", [(1, 0.1, 0), (0.03, 1, 0.1), (0, 1, 0.2)], ids=str)
def test_the_modulus_follows_from_beam_theory(section, inertia_over_area, sizes):
    roots = np.array([1.875104, 4.694091, 7.854757])
    modes = roots**2 / (2 * np.pi * 0.5**2) * np.sqrt(200e9 * inertia_over_area / 7850)
    lines = dict(zip(modes, sizes, strict=True)) | {120: 3, 120 / 6.267: 0.5, 74: 0.4}
    rod = rod_modulus(ringing(lines), 1000, **STEEL, **section)
    assert rod.modulus == pytest.approx(200e9, rel=0.003)
    assert rod.modulus_error < 0.01 * rod.modulus


def test_the_first_and_third_modes_suffice_when_the_second_lies_on_a_mains_line():
    rod = rod_modulus(ringing({9.574: 0.1, 60: 1, 168: 0.1}), 1000, **STEEL, diameter=0.004)
    assert (rod.frequency, len(rod.notes)) == (pytest.approx(9.574, abs=0.01), 1)


def test_the_errors_of_the_sizes_add_in_quadrature():
    errors = {"length_error": 0.005, "section_error": 1.2e-4, "density_error": 0}
    rod = rod_modulus(ringing({9: 1, 56.4: 1}), 1000, **STEEL, diameter=0.004, **errors)
    assert rod.modulus_error / rod.modulus == pytest.approx(np.hypot(0.04, 0.06), rel=0.01)
    assert rod.notes == ()


def test_a_video_in_which_the_second_mode_dominates():
    beam = ks.simulate.cantilever(frequency=12, damping=0.002, amplitudes=(0.03, 0.4))
    result = ks.vibration.analyze(beam.stack, 1000)
    assert result.modes[0].frequency == pytest.approx(75.2, abs=0.1)
    for recording in (beam.stack, result):
        rod = rod_modulus(recording, 1000, **STEEL, diameter=0.004)
        assert rod.frequency == pytest.approx(12, rel=0.005)


def test_a_doubtful_spectrum_is_not_passed_off():
    sizes = STEEL | {"diameter": 0.004}
    assert "39 times" in rod_modulus(ringing({9: 1}), 1000, **sizes).notes[0]
    for lines in ({}, {9: 0.1, 31: 1}):
        with pytest.raises(ks.InputError, match="no peaks lie"):
            rod_modulus(ringing(lines), 1000, **sizes)
    guessed = rod_modulus(ringing({9: 0.1, 31: 1}), 1000, near=10, **sizes)
    assert guessed.frequency == pytest.approx(9, abs=0.01)
    with pytest.raises(ks.InputError, match="give metres"):
        rod_modulus(ringing({9: 1}), 1000, length=500, diameter=4, density=7.85)
    with pytest.raises(ks.InputError, match="either the diameter"):
        rod_modulus(ringing({9: 1}), 1000, **STEEL)


@pytest.mark.parametrize(
    ("name", "density", "frequency", "modulus"),
    [("Alu", 2700, 6.859, 63), ("Brass", 8500, 4.773, 96), ("Steel", 7850, 6.835, 181)],
)
def test_the_real_rods(data, name, density, frequency, modulus):
    path = data / f"motion/rods/{name}22_3sc_2or_1ds.mat"
    signal, rate = read_signal(path, "averageNoAlignment")
    rod = rod_modulus(signal, rate, length=0.5588, diameter=0.003175, density=density)
    assert (rod.frequency, rod.modulus / 1e9) == pytest.approx((frequency, modulus), rel=0.01)


@pytest.mark.parametrize("fps", [30, 200])
def test_a_line_becomes_the_smoothing_kernel(fps):
    features = spectrum_features(tone(6.06, 400 * fps, fps), fps)
    expected = np.exp(-0.5 * ((np.linspace(0, 15, 150) - 6.06) / (15 / 298)) ** 2)
    np.testing.assert_allclose(
        features**2 / (features**2).sum(), expected / expected.sum(), atol=5e-3
    )
    assert features.sum() == pytest.approx(1)


def test_the_real_fabrics_resemble_their_own_material(data):
    paths = sorted((data / "motion/fabric").glob("*/*.mat"))
    features = np.array(
        [spectrum_features(read_signal(p, "averageNoAlignment")[0], 30) for p in paths]
    )
    kinds = np.array([path.name[:3] for path in paths])
    distances = np.abs(np.log(features[:, None] / features)).mean(axis=2)
    same = (kinds[:, None] == kinds) & (distances > 0)
    assert distances[same].mean() < distances[kinds[:, None] != kinds].mean()


@pytest.mark.parametrize("method", ["pls", "pcr"])
def test_validation_equals_scikit_learn_leaving_out_each_specimen(method):
    rng = np.random.default_rng(0)
    specimens, features = np.arange(21) // 3, rng.random((21, 150))
    values = np.exp(features[:, :5].sum(axis=1))
    pcr = make_pipeline(PCA(3, svd_solver="full"), LinearRegression())
    peer = PLSRegression(3, scale=False) if method == "pls" else pcr
    expected = cross_val_predict(
        peer, features, np.log(values), groups=specimens, cv=LeaveOneGroupOut()
    )
    model = fit_fabric(features, values, specimens, method=method, components=3)
    np.testing.assert_allclose(np.log(model.predicted), expected, rtol=1e-8)
    assert model.correlation == pytest.approx(np.corrcoef(expected, np.log(values))[0, 1])
    whole = peer.fit(features, np.log(values)).predict(features)
    np.testing.assert_allclose(np.log(model.predict(features)), whole, rtol=1e-8)


@pytest.mark.parametrize("name", ["stiffness", "area_weight"])
def test_simulated_membranes_give_their_property_away_and_shuffled_ones_do_not(name):
    usual = {"stiffness": 1.5e-4, "area_weight": 0.1}
    values = usual[name] * np.geomspace(0.5, 2, 16)
    clips = (
        ks.simulate.membrane(**usual | {name: value}, shape=(450, 24, 24), fps=30, seed=seed).stack
        for seed, value in enumerate(values)
    )
    features = [spectrum_features(clip, 30) for clip in clips]
    model = fit_fabric(features, values, range(16))
    assert model.correlation > 0.8
    assert model.is_familiar([features[3], np.full(150, 1 / 150)]).tolist() == [True, False]
    shuffled = np.random.default_rng(0).permutation(values)
    assert fit_fabric(features, shuffled, range(16)).correlation < 0.4


def test_bad_fabric_input_gets_its_cause():
    features = np.random.default_rng(0).random((6, 150))
    for values, specimens, options, cause in [
        (range(6), "abcdef", {}, "positive"),
        (range(1, 7), "aabbcc", {}, "too few specimens"),
        (range(1, 6), "abcde", {}, "for each clip"),
        (range(1, 7), "abcdef", {"components": 5}, "allow 1 to 4"),
    ]:
        with pytest.raises(ks.InputError, match=cause):
            fit_fabric(features, values, specimens, **options)
    with pytest.raises(ks.InputError, match="no motion"):
        spectrum_features(film(np.zeros(90)), 30)
    with pytest.raises(ks.InputError, match="Nyquist"):
        spectrum_features(tone(3, 500, 25), 25)


@pytest.mark.parametrize(
    ("sizes", "near", "expected"),
    [((0.5, 1), None, 9.4), ((1, 0.5), None, 9), ((1, 0.5), 9.35, 9.4), ((0.5, 1), 8.5, 9)],
)
def test_a_split_line_gives_its_stronger_or_nearer_part_and_a_wide_error(sizes, near, expected):
    lines = dict(zip((9, 9.4), sizes, strict=True)) | {9 * 6.267: 0.2, 9 * 17.547: 0.1}
    rod = rod_modulus(ringing(lines), 1000, **STEEL, diameter=0.004, near=near)
    assert rod.frequency == pytest.approx(expected, abs=0.02)
    assert 2 * rod.modulus_error / rod.modulus > (9.4 / 9) ** 2 - 1
    assert "split" in rod.notes[0]
