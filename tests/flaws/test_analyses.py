"""What a user sees of the screening: results, warnings, commands and clusters."""

import json
import warnings

import numpy as np
import pytest

import kinestack as ks
from kinestack.cli import main
from tests import reference


@pytest.fixture(scope="module")
def film():
    light = ks.simulate.drying_coin((48, 48, 64), device="cpu").stack
    return ks.simulate.camera(light, bits=12, stuck=2, black=1, repeated=2, seed=1)


def sound_frames(film):
    return np.setdiff1d(np.arange(len(film.frames)), [*film.black, *film.repeated])


def test_the_maps_are_those_of_the_sound_frames_and_pixels(device, film, tmp_path):
    kept, names = sound_frames(film), ["gd", "fujii", "lasca"]
    result = ks.speckle.analyze(film.frames, descriptors=names, lasca_frame=40, device=device)
    options = {"mask": ~film.bad_pixels, "lasca_frame": kept.tolist().index(40), "device": "cpu"}
    expected = ks.speckle.describe(film.frames[kept], names, **options)
    for name in names:
        reference.assert_close(result.maps["original"][name], expected[name], 1e-4)
    assert result.parameters["lasca_frame"] == 40

    whole = result.pca.reconstruct(film.frames, range(len(kept)), restore_means=True, device=device)
    np.testing.assert_allclose(whole[:, result.mask], film.frames[kept][:, result.mask], atol=0.1)

    result.save(tmp_path / "r.h5")
    loaded = ks.load(tmp_path / "r.h5").flaws
    assert (loaded.frames.tolist(), loaded.notes) == (kept.tolist(), result.flaws.notes)


def test_a_finding_is_a_warning_at_the_callers_line(film):
    with pytest.warns(ks.RecordingWarning) as caught:
        result = ks.speckle.over_time(film.frames, "avd", window=8, step=8)
    assert tuple(str(each.message) for each in caught) == result.flaws.notes
    assert {each.filename for each in caught} == {__file__}
    assert set(result.flaws.notes) <= set(result.notes)
    assert result.starts.tolist() == sound_frames(film)[:40:8].tolist()


def test_a_sound_recording_gives_no_warning(film):
    frames = ks.simulate.camera(ks.simulate.drying_coin((30, 48, 64)).stack, bits=12).frames
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert ks.speckle.perfusion(frames).flaws is None
        assert ks.speckle.perfusion(film.frames, screen=False).flaws is None


def test_a_comparison_has_as_many_frames_on_both_sides(film):
    clean = ks.simulate.camera(ks.simulate.drying_coin((48, 48, 64)).stack, bits=12).frames
    result = ks.speckle.compare(clean, film.frames, descriptors="gd")
    assert len(result.before.flaws.frames) == len(result.after.flaws.frames) == 45
    change = np.nanmean(result.maps["original"]["gd"])
    assert abs(change) < 0.03 * np.nanmean(result.before.maps["original"]["gd"])


def test_the_callers_array_for_contrast_ends_in_nan(film):
    out = np.zeros(film.frames.shape, np.float32)
    ks.speckle.perfusion(film.frames, out=out)
    expected = ks.speckle.contrast(film.frames[sound_frames(film)], mask=~film.bad_pixels)
    np.testing.assert_allclose(out[:45], expected, rtol=1e-4)
    assert np.isnan(out[45:]).all()


@pytest.mark.parametrize("verb", ["speckle", "activity", "lsci", "history"])
def test_a_command_notes_the_flaws_unless_told_not_to(film, tmp_path, capsys, verb):
    np.save(tmp_path / "a.npy", film.frames)
    for options, count in (([], 1), (["--no-screen", "--overwrite"], 0)):
        words = [verb, tmp_path / "a.npy", "-o", tmp_path / "out", "--json", "--no-report"]
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            assert not main([*map(str, words), *options])
        notes = json.loads(capsys.readouterr().out)["notes"]
        assert sum("blank frame" in note for note in notes) == count


@pytest.mark.parametrize("flaw", ["black", "torn", "repeated"])
def test_colour_is_magnified_as_if_no_frame_were_bad(flaw):
    light = ks.simulate.moving_texture(0.2 * np.sin(0.7 * np.arange(60)), (32, 48), noise=0)
    films = (ks.simulate.camera(light, **flaws).frames for flaws in ({}, {flaw: 1}))
    colours = (np.stack([frames, frames // 2, frames // 3], axis=-1) for frames in films)
    clean, mended = (np.asarray(ks.magnify.phase(each, gain=3, fps=60), float) for each in colours)
    assert np.abs(mended - clean).mean(axis=(1, 2, 3)).max() < 2


def test_workers_repair_their_own_rows(film, tmp_path):
    distributed = pytest.importorskip("distributed")
    np.save(tmp_path / "a.npy", film.frames)
    options = {"n_workers": 2, "processes": False, "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        stack = ks.speckle.correct(tmp_path / "a.npy", dark=1)
        found = ks.speckle.analyze(stack, descriptors="avd", client=client)
    expected = ks.speckle.analyze(stack, descriptors="avd")
    assert found.flaws.notes == expected.flaws.notes
    reference.assert_close(found.maps["P3"]["avd"], expected.maps["P3"]["avd"], 1e-4)
