import itertools

import nibabel
import numpy as np
import pytest

import kinestack as ks
from tests.volumes import classes

AFFINE = np.array([[-1, 0.2, 0, 9], [-0.2, -1, 0, 4], [0, 0, 2, -7], [0, 0, 0, 1]])
TURNS = [
    list(zip(order, signs, strict=True))
    for order in itertools.permutations(range(3))
    for signs in itertools.product((1, -1), repeat=3)
]


def scan(path, volume, turn=TURNS[0]):
    nibabel.Nifti1Image(volume.T, AFFINE).as_reoriented(np.array(turn)).to_filename(path)
    return path


@pytest.fixture
def index(tmp_path):
    volumes = classes([4, 4])[0]
    paths = [scan(tmp_path / f"{n}.nii", (n + 1) * volume) for n, volume in enumerate(volumes)]
    ks.tensor.build_index(paths).save(tmp_path / "index.h5")
    return ks.load(tmp_path / "index.h5"), volumes, paths


@pytest.mark.parametrize("memory", [None, "300kB"])
def test_a_scan_finds_itself_at_any_gain_and_in_any_orientation(device, tmp_path, index, memory):
    index, volumes, _ = index
    queries = [
        scan(tmp_path / f"q{n}.nii", 1.5**n * (volumes[n % 8] + 3), turn)
        for n, turn in enumerate(TURNS)
    ]
    found = index.search(queries, 1, device=device, memory=memory)
    assert (index.orientation, found.indices.ravel().tolist()) == ("LPS", [*range(8)] * 6)
    assert found.distances.max() < 1e-3


def test_arrays_and_open_stacks_are_queries_too(index):
    index, volumes, paths = index
    assert index.search(40 * volumes[5], 1).distances.item() < 1e-3
    with ks.open(scan(paths[0].with_name("q.nii"), volumes[2], TURNS[29])) as stack:
        assert index.search(stack, 1).indices.item() == 2


def test_calibrated_values_and_arrays_are_kept(index):
    _, volumes, paths = index
    kept = ks.tensor.build_index(paths, (8, 9, 10), intensity="keep", orientation="keep")
    distance = np.linalg.norm(2 * volumes[1] - volumes[0])
    found = kept.search(paths[0], 8)
    assert found.distances[found.indices == 1] == pytest.approx(distance, rel=1e-5)
    assert not (kept.orientation or ks.tensor.build_index(volumes).standardises)


@pytest.mark.parametrize("classifier", ["svm", "subspace"])
def test_classes_are_told_by_their_pattern_and_not_by_the_scanner(tmp_path, classifier):
    rng, (volumes, labels) = np.random.default_rng(0), classes([10, 10], (8, 8, 8))
    paths = [
        scan(tmp_path / f"{n}.nii", 10 ** rng.uniform(0, 3) * (volume + 5), TURNS[rng.integers(48)])
        for n, volume in enumerate(volumes)
    ]
    options = {"classifier": classifier, "ranks": 3, "device": "cpu"}
    assert ks.tensor.recognize(paths, labels, **options).accuracy == 1
    as_stored = {"intensity": "keep", "orientation": "keep"}
    assert ks.tensor.recognize(paths, labels, **options, **as_stored).accuracy < 0.9
    model = ks.tensor.SubspaceClassifier(3).fit(paths[::2], labels[::2])
    assert model.score(paths[1::2], labels[1::2]) == 1


def test_a_file_that_states_no_orientation_is_not_turned(tmp_path, index):
    index, volumes, _ = index
    nibabel.Nifti1Image(volumes[3].T, None).to_filename(tmp_path / "q.nii")
    assert index.search(tmp_path / "q.nii", 1).distances.item() < 1e-3


def test_a_blank_volume_stays_blank_and_a_bad_one_is_named(tmp_path, index):
    _, volumes, paths = index
    blank = scan(tmp_path / "blank.nii", np.full((5, 7, 9), 0.1, "f4"))
    model = ks.tensor.TensorPCA(2, center=False, shape=(8, 9, 10), intensity="auto").fit(paths)
    assert not model.transform([blank]).any()
    volumes[0, 1, 2, 3] = np.nan
    with pytest.raises(ks.InputError, match=r"bad\.nii holds NaN"):
        model.transform([scan(tmp_path / "bad.nii", volumes[0])])


def test_ct_keeps_its_units_and_a_signed_map_does_not(tmp_path):
    rng = np.random.default_rng(0)
    body = np.linalg.norm(np.indices((12, 12, 12)) - 5.5, axis=0) < 5
    kinds = {
        "ct": lambda: np.where(body, 40, -1000) + rng.normal(0, 15, body.shape),
        "phase": lambda: rng.uniform(-4096, 4096, body.shape),
        "mri": lambda: np.where(body, 900, 20) + rng.normal(0, 15, body.shape),
    }
    for kind, make in kinds.items():
        paths = [scan(tmp_path / f"{kind}{n}.nii", make().astype("i2")) for n in range(4)]
        assert ks.tensor.build_index(paths).standardises == (kind != "ct")


@pytest.mark.parametrize(
    "layout", ["{label}/p{subject}/{visit}.npy", "all/p{subject}/{visit}/t1.npy"]
)
def test_folders_of_subjects_stay_together(tmp_path, layout):
    rng, lines = np.random.default_rng(1), ["path,label"]
    for subject, body in enumerate(rng.random((20, 5, 5, 5))):
        for visit in range(3):
            label = "ab"[subject % 2]
            path = tmp_path / "set" / layout.format(label=label, subject=subject, visit=visit)
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path, body + 0.1 * rng.random(body.shape))
            lines.append(f"{path.relative_to(tmp_path)},{label}")
    (tmp_path / "set.csv").write_text("\n".join(lines))
    options = {"classifier": "nearest", "ranks": 4, "device": "cpu"}
    for source in ["set.csv", "set"][: 1 + ("label" in layout)]:
        found = ks.tensor.recognize(tmp_path / source, **options)
        assert found.accuracy < 0.85 and len(set(found.groups)) == 10
        assert "taken for subjects" in found.notes[0]
        assert ks.tensor.recognize(tmp_path / source, groups="none", **options).accuracy == 1
