import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from kinestack.classification import classifiers, scores, selection
from kinestack.classification.classifiers import ON_DISTANCES, Candidate

PEERS = {
    Candidate("nearest"): KNeighborsClassifier(1),
    Candidate("svm", 10, True): SVC(C=10, class_weight="balanced", break_ties=True),
    Candidate("logistic", 1): LogisticRegression(),
    Candidate("discriminant"): LinearDiscriminantAnalysis(solver="lsqr"),
}


@pytest.mark.parametrize("present", [[0, 3], [0, 1, 2, 4, 5]])
@pytest.mark.parametrize("candidate", PEERS)
def test_a_rule_answers_as_scikit_learn_does(candidate, present):
    rng = np.random.default_rng(0)
    codes = rng.choice(present, 60)
    known, asked = rng.normal(size=(60, 3)) + codes[:, None] / 4, rng.normal(size=(50, 3))
    known -= known.mean(axis=0)
    inner, outer = known, asked
    if candidate.classifier in ON_DISTANCES:
        inner, outer = cdist(known, known, "sqeuclidean"), cdist(asked, known, "sqeuclidean")
    found = classifiers.fit(candidate, inner, codes, 6).scores(outer)
    expected = PEERS[candidate].fit(known, codes).predict(asked)
    np.testing.assert_array_equal(found.argmax(axis=1), expected)
    assert np.isneginf(np.delete(found, present, axis=1)).all()


def test_folds_keep_groups_whole_and_cover_all():
    groups = np.random.default_rng(0).integers(12, size=50)
    folds = selection.folds(np.arange(50), groups % 2, groups, 3)
    assert sorted(np.concatenate([held for _, held in folds])) == list(range(50))
    assert not any(set(groups[known]) & set(groups[held]) for known, held in folds)


def test_the_interval_is_wilsons():
    expected = stats.binomtest(17, 20).proportion_ci(method="wilson")
    assert scores.interval(0.85, 20) == pytest.approx(tuple(expected), abs=1e-4)


def test_the_interval_holds_where_subjects_are_right_or_wrong_as_a_whole():
    rng, held = np.random.default_rng(0), []
    for _ in range(1000):
        subjects = np.repeat(np.arange(15), rng.integers(1, 12, 15))
        accuracy = (rng.random(15) < 0.7)[subjects].mean()
        low, high = scores.interval(accuracy, scores.effective_count(subjects))
        held.append(low <= 0.7 <= high)
    assert 0.93 < np.mean(held) < 0.98
