"""scikit-learn's own checks of estimators."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator, clone
from sklearn.utils import estimator_checks, get_tags

import kinestack as ks
from kinestack.tensor import estimators, sets

ESTIMATORS = [
    ks.tensor.TensorPCA(device="cpu"),
    ks.tensor.SubspaceClassifier(device="cpu"),
    ks.tensor.MutualSubspaceClassifier(device="cpu"),
]
OF_TABLES = {
    "check_n_features_in": "volumes have no columns",
    "check_n_features_in_after_fitting": "volumes have no columns",
    "check_dtype_object": "an array of objects is a list of volumes",
    "check_classifiers_train": "blobs in a plane do not lie in subspaces",
    "check_supervised_y_2d": "a column of labels is taken without a warning",
    **dict.fromkeys(
        [
            "check_complex_data",
            "check_estimators_empty_data_messages",
            "check_estimator_sparse_tag",
            "check_estimator_sparse_array",
            "check_estimator_sparse_matrix",
            "check_fit2d_predict1d",
            "check_fit2d_1sample",
            "check_requires_y_none",
        ],
        "it is refused, in words that speak of volumes",
    ),
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda each: type(each).__name__)
def test_the_tags_are_true(estimator):
    estimator_checks.check_estimator(estimator)
    assert not get_tags(estimator).input_tags.two_d_array
    with pytest.raises(ks.InputError, match="four axes"):
        clone(estimator).fit(np.ones((6, 4)), np.arange(6) % 2)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", ESTIMATORS[:2], ids=lambda each: type(each).__name__)
def test_the_checks_on_tables_pass_with_each_row_as_a_volume(estimator, monkeypatch):
    listed = sets.listed

    def rows_as_volumes(table):
        if isinstance(table, sets.VolumeSet):
            return table
        table = np.asarray(table)
        return listed(table[:, None, None] if table.ndim == 2 else table)

    monkeypatch.setattr(sets, "listed", rows_as_volumes)
    monkeypatch.setattr(estimators._OnVolumes, "__sklearn_tags__", BaseEstimator.__sklearn_tags__)
    found = estimator_checks.check_estimator(estimator, expected_failed_checks=OF_TABLES)
    assert sum(each["status"] == "passed" for each in found) > 35
