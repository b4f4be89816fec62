import numpy as np
import pytest
from scipy import stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import kinestack as ks
from kinestack.classification.classifiers import Candidate
from kinestack.texture import finding, novelty
from kinestack.texture.evaluation import evaluate
from kinestack.texture.rules import Blocks
from tests import scenes

KINDS = ("drift", "shake", "swirl")
LABELS = [kind for kind in KINDS for _ in range(4)]


@pytest.fixture(scope="module")
def clips():
    return [
        scenes.clip(kind, seed, (9 + seed % 3, 40 + seed % 4, 48))
        for seed, kind in enumerate(LABELS)
    ]


def train(clips, labels=LABELS, **options):
    return ks.texture.train(clips, labels, device="cpu", **options)


@pytest.mark.parametrize("seed", range(5))
def test_leave_one_out_agrees_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    labels, owners = np.arange(12) % 3, np.arange(12).repeat(5)
    # With heavy tails, scaling by all the data would pick other neighbours.
    values = rng.standard_cauchy((60, 4)) * [1, 100, 0.01, 0] + labels[owners, None] * [1, 0, 0, 0]
    pipeline = make_pipeline(StandardScaler(), KNeighborsClassifier(1))
    found = cross_val_predict(
        pipeline, values, labels[owners], groups=owners // 2, cv=LeaveOneGroupOut()
    )
    expected = np.zeros((3, 3), int)
    np.add.at(expected, (labels[owners], found), 1)
    score = evaluate(Blocks(values, labels[owners], owners // 2, "abcd"), owners, "nearest", False)
    assert np.array_equal(score.block_confusion, expected)
    assert score.block_accuracy == np.mean(found == labels[owners])
    for clip, predicted in enumerate(score.predicted):
        votes = np.bincount(found[owners == clip])
        assert votes[predicted] == votes.max()


def single(values, codes):
    """Each row is a clip of its own."""
    return Blocks(values, codes, np.arange(len(codes)), "abcdefgh"[: values.shape[1]])


@pytest.mark.parametrize(
    ("candidate", "peer"),
    [
        (Candidate("discriminant"), LinearDiscriminantAnalysis()),
        (Candidate("logistic", 10), LogisticRegression(C=10)),
        (Candidate("svm", 10), SVC(C=10)),
    ],
    ids=["discriminant", "logistic", "svm"],
)
def test_each_classifier_agrees_with_scikit_learn(candidate, peer):
    rng, codes = np.random.default_rng(0), np.arange(200) % 3
    values = (rng.normal(size=(200, 4)) + np.eye(4)[codes]) * [1, 100, 0.01, 5]
    known = single(values[:90], codes[:90])
    wanted = make_pipeline(StandardScaler(), peer).fit(values[:90], codes[:90]).predict(values[90:])
    assert np.mean(known.predict(known.fit(candidate), values[90:]) == wanted) > 0.98


def test_the_classifier_suits_the_data_and_is_chosen_without_the_held_out_clips():
    rng, codes = np.random.default_rng(0), np.arange(60) % 2
    # One feature hides the class behind a nuisance that a second one has too.
    oblique = rng.normal(size=(60, 4))
    oblique[:, 0] = oblique[:, 1] + codes + 0.1 * oblique[:, 0]
    angles = rng.uniform(0, 7, 60)
    rings = (1 + 2 * codes[:, None]) * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    assert single(oblique, codes).choose("auto").classifier == "discriminant"
    assert single(rings, codes).choose("auto").classifier == "svm"

    def accuracy(values, classifier):
        return evaluate(single(values, codes), np.arange(60), classifier, False).accuracy

    assert accuracy(oblique, "auto") > 0.95 > 0.85 > accuracy(oblique, "nearest")
    assert accuracy(rings, "auto") > 0.95
    assert accuracy(rng.normal(size=(60, 6)), "auto") < 0.65


def test_one_or_two_lucky_clips_do_not_displace_the_discriminant():
    codes = np.arange(20) % 2
    values = codes[:, None] + np.random.default_rng(0).normal(0, 0.02, (20, 2))
    values[[0, 2]] += 2  # Only a classifier that can bend gets these two right.
    assert single(values, codes).choose("auto").classifier == "discriminant"


def test_a_large_set_gets_the_plain_discriminant_unless_logarithms_are_better():
    rng, codes, names = np.random.default_rng(0), np.arange(150) % 3, ("magnitude", "coherence")
    hours, values = np.arange(150) // 10, rng.normal(size=(150, 2)) * [0.35, 1]
    values[:, 0] += 3 + codes
    score = evaluate(Blocks(values, codes, hours, names), np.arange(150), "auto", False)
    peer = LinearDiscriminantAnalysis()
    wanted = cross_val_predict(peer, values, codes, groups=hours, cv=LeaveOneGroupOut())
    assert np.array_equal(score.predicted, wanted)

    values[:, 0] = 20 ** values[:, 0]
    assert Blocks(values, codes, hours, names).on_best_scale("auto").logarithms


def test_a_model_of_many_blocks_keeps_its_scale(clips, tmp_path):
    model = train(clips[:8], LABELS[:8], blocks=(4, 14, 16), classifier="discriminant")
    model.save(tmp_path / "model.h5")
    loaded = ks.load(tmp_path / "model.h5")
    assert not loaded.logarithms
    assert [loaded.classify(clips[k], device="cpu").label for k in (0, 7)] == ["drift", "shake"]


def test_highway_clips_are_grouped_by_their_hour(tmp_path):
    names = "cam1x2004080516x01", "cam1x2004080516x02", "cam1x2004080517x03"
    (tmp_path / "ImageMaster").write_text("".join(f"0\t{name}\theavy\n" for name in names))
    assert finding.labelled(tmp_path).folds(range(3)) == [0, 0, 2]
    assert finding.labelled(tmp_path, "none").folds(range(3)) == [0, 1, 2]


@pytest.mark.parametrize("count", [8, 20, 100])
def test_the_limit_lets_members_in(count):
    rng, codes, refused = np.random.default_rng(count), np.arange(count) % 2, []
    for _ in range(20):
        values = rng.normal(size=(count + 50, 6)) + 4 * (np.arange(count + 50) % 2)[:, None]
        known = single(values[:count], codes)
        score = evaluate(known, np.arange(count), "nearest", False)
        limit = novelty.limit(score.distances, score.predicted == codes)
        refused += list(novelty.distances(known.values, values[count:], known.names) > limit)
    assert np.mean(refused) < 0.05


@pytest.mark.parametrize("left_out", KINDS)
def test_a_motion_that_was_not_learned_is_unknown(clips, tmp_path, left_out):
    known = [k for k, label in enumerate(LABELS) if label != left_out]
    train([clips[k] for k in known], [LABELS[k] for k in known]).save(tmp_path / "model.h5")
    model = ks.load(tmp_path / "model.h5")
    for kind in KINDS:
        for seed in (60, 61, 62):
            found = model.classify(scenes.clip(kind, seed), device="cpu")
            assert found.label == ("unknown" if kind == left_out else kind)
            assert found.closest in model.classes


def drifting(speed, zoom=1, rate=1, seed=0):
    """`speed` is in pixels a frame at a zoom and a rate of 1."""
    sample, places = scenes.texture((40, 48), seed), scenes.grid((40 * zoom, 48 * zoom)) / zoom
    frames = [sample(places - (speed * k / rate, 0)) for k in range(round(8 * rate) + 1)]
    return ks.io.wrap(scenes.recorded(frames, 1, seed), fps=20 * rate)


def test_clips_are_brought_to_one_scale_and_rate(device):
    ways = [(1, 1), (1, 1), (2, 1), (1, 2), (1, 0.5), (3, 2.5)]
    mixed = [drifting(speed, *way, seed) for speed in (0.5, 1) for seed, way in enumerate(ways)]
    labels, options = ["slow"] * 6 + ["fast"] * 6, {"features": ["magnitude"], "device": device}
    model = ks.texture.train(mixed, labels, **options)
    assert (model.side, model.fps, model.evaluation.accuracy) == (40, 20, 1)
    np.testing.assert_allclose(model.values.ravel(), [0.5] * 6 + [1] * 6, rtol=0.07)
    assert "Brought to a shorter side of 40 pixels and 20 fps" in model.notes[0]
    found = model.classify(large := drifting(0.5, 2, 2, seed=9), blocks=20, device=device)
    assert found.label == "slow"
    assert found.features.bounds.max(axis=(0, 2)).tolist() == [16, *large.shape[1:]]
    assert model.classify(drifting(0.5, 2), resample=False, device=device).label == "fast"
    assert train(mixed, labels, features=["magnitude"], resample=False).evaluation.accuracy < 0.8


def test_deep_and_real_frames_are_resampled_too(clips):
    model, large = train(clips), scenes.clip("shake", 70).repeat(2, axis=1).repeat(2, axis=2)
    for frames in (large * np.uint16(200), large / 255):
        assert model.classify(frames, device="cpu").closest == "shake"


def test_motions_are_recognised_in_any_direction(device, xp, clips):
    model = ks.texture.train([xp.asarray(c) for c in clips], LABELS, method="normal", device=device)
    assert np.array_equal(model.evaluation.confusion, 4 * np.eye(3))
    assert (model.classes, model.notes) == (KINDS, ())
    assert model.classify(xp.asarray(scenes.clip("swirl", 77)), device=device).label == "swirl"


def test_blocks_of_a_clip_are_left_out_together(clips):
    meaningless = ["a", "b"] * 6
    fair, flattering = (
        train(clips, meaningless, blocks=(2, None, None), leave_out=way, classifier="nearest")
        for way in ("group", "block")
    )
    assert fair.evaluation.block_accuracy < 0.6 < 0.8 < flattering.evaluation.block_accuracy
    assert "inflates" in flattering.notes[0]


def test_clips_of_a_group_are_left_out_together(clips):
    twice, meaningless = clips + clips, ["a", "b"] * 12
    assert train(twice, meaningless, classifier="nearest").evaluation.accuracy == 1
    fair = train(twice, meaningless, groups=[*range(12)] * 2, classifier="nearest")
    assert fair.evaluation.accuracy < 0.6
    assert (fair.evaluation.independent, fair.evaluation.majority_rate) == (12, 0.5)
    wilson = stats.binomtest(round(12 * fair.evaluation.accuracy), 12).proportion_ci(0.95, "wilson")
    assert fair.evaluation.interval == pytest.approx(wilson, abs=1e-4)
    assert "always answering the largest class" in fair.notes[-1]


def test_a_saved_model_maps_a_new_clip(clips, tmp_path):
    train(clips, blocks=(4, None, None)).save(tmp_path / "model.h5")
    left, right = (scenes.clip(kind, 50, (13, 40, 48)) for kind in ("drift", "shake"))
    model = ks.load(tmp_path / "model.h5")
    found = model.classify(
        np.concatenate([left, right, right], 2), blocks=(4, 40, 48), device="cpu"
    )
    assert found.label_map.tolist() == [[[0, 1, 1]]] * 3
    assert found.shares == pytest.approx({"drift": 1 / 3, "shake": 2 / 3, "swirl": 0})
    assert model.classify(right, device="cpu").label == "shake"


def test_a_comparison_is_the_same_as_separate_runs(clips):
    choices = {"confidences": [None, "residual"], "blocks": [None, 20]}
    models = ks.texture.compare(clips, LABELS, **choices, device="cpu")
    assert len(models) == 8
    for model in models[1::3]:
        assert np.allclose(model.values, train(clips, **model.variant()._asdict()).values, 1e-4)


def test_unusable_clips_are_named_and_the_rest_go_on(clips, tmp_path):
    (tmp_path / "torn.avi").write_bytes(b"RIFF")
    bad = [tmp_path / "torn.avi", clips[0][:1], np.full((9, 20, 20), np.nan)]
    model = train([*bad, *clips], ["drift", "other", "drift", *LABELS])
    assert [name for name, _ in model.skipped] == [str(bad[0]), "clip 1", "clip 2"]
    assert (model.classes, model.evaluation.accuracy) == (KINDS, 1)
    assert "torn.avi" in model.notes[0]


def test_a_foreign_first_frame_is_left_out(clips):
    spoiled = [np.concatenate([clips[0][:1, ::-1], clips[0]]), *clips[1:]]
    model = train(spoiled, screen=False)
    assert np.allclose(model.values, train(clips).values, rtol=1e-4)
    assert model.notes == (
        "The first frame does not belong to the rest, and was left out, in clip 0.",
    )


def test_a_black_frame_and_a_stall_are_screened_out():
    long = [scenes.clip(kind, seed, (24, 40, 48)) for kind in KINDS[:2] for seed in range(2)]
    spoiled = np.insert(long[0], 5, long[0][4], axis=0)
    spoiled[15] = 0
    labels = ["drift", "drift", "shake", "shake"]
    clean, screened = train(long, labels), train([spoiled, *long[1:]], labels)
    assert screened.values[0, 0] == pytest.approx(clean.values[0, 0], rel=0.08)
    assert "Flaws were left out or repaired in clip 0." in screened.notes[0]
    with pytest.warns(ks.RecordingWarning):
        assert clean.classify(spoiled, device="cpu").closest == "drift"


def test_a_class_that_cannot_be_recognised_is_pointed_out(clips):
    assert "All of 'shake'" in train(clips[:5], LABELS[:5]).notes[0]
    assert "capitals" in train(clips[:4], ["a", "a", "A", "A"]).notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": LABELS[1:]}, "12 clips, 11 labels"),
        ({"labels": ["a"] * 12}, "two classes"),
        ({"groups": ["day"] * 12}, "one group"),
        ({"features": ["curl", "colour"]}, "choose among"),
        ({"method": "sift"}, "'sift'.*brox"),
        ({"classifier": "forest"}, "discriminant"),
        ({"leave_out": "clip"}, "group or block"),
        ({"memory": "1kB"}, "no clip can be used.*budget"),
    ],
)
def test_bad_input_is_explained(clips, options, message):
    with pytest.raises(ks.InputError, match=message):
        train(clips, **options)
