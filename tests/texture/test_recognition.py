import numpy as np
import pytest
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import kinestack as ks
from kinestack.texture.evaluation import evaluate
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
    score = evaluate(values, list("abcd"), owners, labels, owners // 2)
    assert np.array_equal(score.block_confusion, expected)
    assert score.block_accuracy == np.mean(found == labels[owners])
    for clip, predicted in enumerate(score.predicted):
        votes = np.bincount(found[owners == clip])
        assert votes[predicted] == votes.max()


def test_motions_are_recognised_in_any_direction(device, xp, clips):
    model = ks.texture.train([xp.asarray(c) for c in clips], LABELS, method="normal", device=device)
    assert np.array_equal(model.evaluation.confusion, 4 * np.eye(3))
    assert (model.classes, model.notes) == (KINDS, ())
    assert model.classify(xp.asarray(scenes.clip("swirl", 77)), device=device).label == "swirl"


def test_blocks_of_a_clip_are_left_out_together(clips):
    meaningless = ["a", "b"] * 6
    fair, flattering = (
        train(clips, meaningless, blocks=(2, None, None), leave_out=way)
        for way in ("group", "block")
    )
    assert fair.evaluation.block_accuracy < 0.6 < 0.8 < flattering.evaluation.block_accuracy
    assert "inflates" in flattering.notes[0]


def test_clips_of_a_group_are_left_out_together(clips):
    twice, meaningless = clips + clips, ["a", "b"] * 12
    assert train(twice, meaningless).evaluation.accuracy == 1
    assert train(twice, meaningless, groups=[*range(12)] * 2).evaluation.accuracy < 0.6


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
    model = train(spoiled)
    assert np.allclose(model.values, train(clips).values, rtol=1e-4)
    assert model.notes == (
        "The first frame does not belong to the rest, and was left out, in clip 0.",
    )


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
        ({"leave_out": "clip"}, "group or block"),
        ({"memory": "1kB"}, "no clip can be used.*budget"),
    ],
)
def test_bad_input_is_explained(clips, options, message):
    with pytest.raises(ks.InputError, match=message):
        train(clips, **options)
