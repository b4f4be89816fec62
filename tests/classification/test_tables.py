import numpy as np
import pytest

import kinestack as ks
from kinestack.classification.tables import evened, read_examples


def read(tmp_path, columns, **options):
    count = len(next(iter(columns.values())))
    columns = {"Path": [f"{n}.npy" for n in range(count)]} | columns
    lines = [columns, *zip(*columns.values(), strict=True)]
    (tmp_path / "t.csv").write_text("\n".join(",".join(map(str, line)) for line in lines), "utf-8")
    return read_examples(tmp_path / "t.csv", **options)


@pytest.mark.parametrize(
    "texts",
    [
        ["Case 1", "case\xa01", "CASE  1", "Case\u202f1", "Case\u200b 1", "Case1", "Case 1."],
        ["Müller", "Mu\u0308ller"],
        ["7", "007", "7.0"],
    ],
)
def test_spellings_of_one_name_are_evened_out(texts):
    assert evened([*texts, "Case 10", "70"]) == [texts[0]] * len(texts) + ["Case 10", "70"]


def test_the_commonest_spelling_and_the_verbs_own_column_win(tmp_path):
    table = read(tmp_path, {"label": ["CYST", "cyst", "cyst"], "file": "abc"}, files="path")
    assert (table.labels, table.names[0]) == (["cyst"] * 3, "0.npy")


def test_labels_that_were_respelt_are_named(tmp_path):
    table = read(tmp_path, {"label": ["cyst", "Cyst", "none"], "group": ["a 1", "A\xa01", "b"]})
    assert (table.labels, table.groups) == (["cyst", "cyst", "none"], ["a 1", "a 1", "b"])
    assert table.paths[2] == tmp_path / "2.npy"
    assert "'Cyst' as 'cyst'" in table.notes[0]


@pytest.mark.parametrize("name", ["patient", "Subject ID", "participant_id", "Versuchstier", "x"])
def test_a_column_of_subjects_is_asked_about(tmp_path, name):
    subjects = np.arange(24) // 3
    columns = {"label": subjects % 2, name: subjects}
    with pytest.raises(ks.InputError, match=f"--group {name.lower().replace(' ', '_')}, or"):
        read(tmp_path, columns)
    assert read(tmp_path, columns, group=name).groups == list(map(str, subjects))
    assert read(tmp_path, columns, group="None").groups is None


def test_subjects_are_noticed_across_labels_and_beside_a_group_that_parts_them(tmp_path):
    columns = {"label": ["pre", "post"] * 4, "patient": np.arange(8) // 2}
    with pytest.raises(ks.InputError, match="--group none"):
        read(tmp_path, columns)
    with pytest.raises(ks.InputError, match="--group group"):
        read(tmp_path, columns | {"group": range(8)})
    assert read(tmp_path, columns | {"group": np.arange(8) // 4}).groups == [*"00001111"]


@pytest.mark.parametrize("seed", range(10))
def test_ordinary_columns_are_let_be(tmp_path, seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=40)
    columns = {"label": labels, "diagnosis": np.array(["x", "y", "z"])[labels]}
    columns |= {"patient": range(40), "patient age": rng.integers(20, 90, 40), "site": ["a"] * 40}
    assert read(tmp_path, columns | {"sex": rng.choice(["f", "m"], 40)}).groups is None


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"label": "ab", "group": ["p", ""]}, "no group for 1.npy"),
        ({"label": ["a", "#N/A"]}, "no label for 1.npy, only '#N/A'"),
        ({"Path": ["a.npy", "./a.npy"], "label": "ab"}, "twice"),
        ({"class": "ab"}, "file or path or clip or .*, label"),
    ],
)
def test_a_doubtful_table_gets_its_cause(tmp_path, columns, cause):
    with pytest.raises(ks.InputError, match=cause):
        read(tmp_path, columns)


def test_subjects_may_differ_in_what_comes_before_their_number(tmp_path):
    names = ["P-01", "p_1", "P1", "P10", "1-12", "11-2"]
    table = read(tmp_path, {"label": names, "group": names})
    assert (table.labels, table.groups) == (names, ["P-01"] * 3 + names[3:])
