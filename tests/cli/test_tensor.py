import csv
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest
import tifffile
from scipy.io import savemat

import kinestack as ks
from tests.volumes import classes, noisy, relative_error

AFFINE = np.array([[0, -0.5, 0, 10], [0.8, 0, 0, -20], [0, 0, 2.5, 30], [0, 0, 0, 1]])
QUICK = "--ranks", "4", "--classifier", "subspace"


@pytest.fixture
def scan(kinestack):
    values = (300 * noisy((30, 26, 20), (4, 4, 4), 0.02)).astype(np.int16)
    image = nibabel.Nifti1Image(values, AFFINE)
    image.set_sform(AFFINE, "scanner")
    image.header.set_xyzt_units("mm")
    image.to_filename("scan.nii.gz")
    return values


def test_nifti_keeps_its_type_spacing_and_affine(kinestack, scan):
    found = kinestack.json("tensor", "compress", "scan.nii.gz", "-o", "c", "--error", 0.03)
    assert (found["ranks"], found["shape"]) == ([4, 4, 4], [20, 26, 30])
    kinestack("tensor", "expand", "c", "-o", "out.nii.gz")
    image = nibabel.load("out.nii.gz")
    values = np.asarray(image.dataobj)
    assert (values.dtype, image.header["sform_code"]) == (np.int16, 1)
    assert image.header.get_xyzt_units()[0] == "mm"
    np.testing.assert_allclose(image.affine, AFFINE, atol=1e-6)
    np.testing.assert_allclose(image.header.get_zooms(), (0.8, 0.5, 2.5))
    assert relative_error(scan, values) == pytest.approx(found["relative_error"], 1e-3)
    assert found["largest_error"] == np.abs(scan - values).max()

    part = "--frames", "3:15:2", "--roi", "4:9,10:"
    kinestack("tensor", "expand", "c/result.h5", "-o", "part.nii", *part)
    expected, written = image.slicer[10:, 4:9, 3:15:2], nibabel.load("part.nii")
    np.testing.assert_allclose(written.affine, expected.affine, atol=1e-5)
    np.testing.assert_allclose(written.dataobj, expected.dataobj, atol=1)

    assert "does not keep the spacing" in kinestack("tensor", "expand", "c", "-o", "out.npy")
    assert "exists" in kinestack.refusal("tensor", "expand", "c", "-o", "out.npy")
    words = "tensor", "expand", "c", "-o", "c/result.h5", "--overwrite"
    assert "replace the input" in kinestack.refusal(*words)
    assert not list(Path().rglob(".partial*"))


@pytest.mark.parametrize("name", ["out.h5", "out.tif"])
def test_other_formats_keep_the_spacing(kinestack, name):
    values = (noisy((6, 20, 21), (2, 2, 2), 0) * 100 + 2000).astype(np.uint16)
    about = {"axes": "ZYX", "spacing": 3.0, "unit": "um"}
    tifffile.imwrite("in.tif", values, imagej=True, resolution=(4, 2), metadata=about)
    with ks.open("in.tif", frames=slice(0, 6, 2)) as stack:
        result = ks.tensor.decompose(stack, 3, device="cpu")
    assert (result.spacing, result.unit) == ((6, 0.5, 0.25), "um")
    result.reconstruct(out=name, dtype=result.dtype).close()
    again = ks.tensor.decompose(name, 3, device="cpu")
    assert (again.spacing, again.unit, again.dtype) == (result.spacing, "um", "uint16")


@pytest.mark.parametrize(("dtype", "scale", "offset"), [("u1", 6.5, 0), ("i2", -0.25, 1e3)])
def test_nifti_gets_back_its_scaling_and_description(kinestack, dtype, scale, offset):
    stored = (60 * noisy((30, 26, 20), (4, 4, 4), 0.1) + 60).clip(0, 255).astype(dtype)
    image = nibabel.Nifti1Image(stored, AFFINE)
    image.header.set_slope_inter(scale, offset)
    image.header["descrip"] = text = b"TE=3 \xb5s; <b>"
    image.to_filename("scan.nii")
    true = stored * float(scale) + offset
    found = kinestack.json("tensor", "compress", "scan.nii", "-o", "c", "--no-report")
    kinestack("tensor", "expand", "c", "-o", "out.nii.gz")
    back = nibabel.load("out.nii.gz")
    assert (back.get_data_dtype(), back.dataobj.slope, back.dataobj.inter) == (dtype, scale, offset)
    assert back.header["descrip"] == text
    assert relative_error(true, back.get_fdata()) == pytest.approx(found["relative_error"], 1e-3)
    assert np.sqrt(np.mean((true - back.get_fdata()) ** 2)) <= abs(scale)  # One grey level.
    assert "true values" in kinestack("tensor", "expand", "c", "-o", "out.npy")
    np.testing.assert_allclose(np.load("out.npy").T, back.get_fdata())
    kinestack("tensor", "expand", "c", "-o", "floats.nii", "--float")
    assert nibabel.load("floats.nii").get_data_dtype() == np.float32


def test_a_ct_series_comes_back_in_its_stored_type(kinestack, data):
    kinestack("tensor", "compress", data / "formats/dicom_series", "-o", "c", "--error", 1e-6)
    kinestack("tensor", "expand", "c", "-o", "out.nii")
    back = nibabel.load("out.nii").dataobj
    assert (back.dtype, back.inter, back.get_unscaled().sum()) == ("i2", -1024, 1133400)


def test_the_ratio_is_against_the_input_and_comes_first(kinestack):
    volume = (100 * noisy((40, 48, 50), (4, 4, 4), 0.02)).astype("i2")
    np.savez_compressed("one.npz", volume)
    np.savez("two.npz", a=volume, b=volume)
    np.savez_compressed("mask.npz", volume > 150)

    def compress(*words):
        return "tensor", "compress", *words, "-o", "c", "--overwrite", "--no-report"

    found = kinestack.json(*compress("one.npz"))
    size = Path("c/result.h5").stat().st_size
    assert found["compression"] == Path("one.npz").stat().st_size / size > 1.5
    assert kinestack.json(*compress("two.npz", "--dataset=a"))["input_bytes"] == volume.nbytes
    assert "larger than the input" in kinestack(*compress("mask.npz")).splitlines()[0]
    assert "larger than the input" in kinestack("report", "c").splitlines()[0]


def test_subjects_are_asked_about_kept_whole_and_counted(kinestack):
    """The labels say nothing of the volumes, so only a leak can beat chance."""
    rng, lines = np.random.default_rng(1), ["file,label,Animal"]
    for subject, body in enumerate(rng.random((20, 5, 5, 5))):
        for visit in range(4):
            np.save(name := f"sub-{subject}_{visit}.npy", body + 0.1 * rng.random(body.shape))
            word = "rat\u2009" if visit % 2 else "Rat "
            lines.append(f"{name},{subject % 2},{word}{subject}")
    Path("set.csv").write_text("\n".join(lines), "utf-8")
    Path("bids.csv").write_text("\n".join(line.rpartition(",")[0] for line in lines))
    words = "--classifier=nearest", "--ranks=4", "--overwrite", "--no-report", "-o", "o"
    assert "--group animal" in kinestack.refusal("tensor", "classify", "set.csv", *words)
    for table in (["set.csv", "--group", "Animal"], ["bids.csv"]):
        found = kinestack.json("tensor", "classify", *table, *words)
        assert found["accuracy"] < 0.8
        assert np.ptp(found["interval"]) > 0.45  # Ten subjects; forty volumes would give 0.3.
    assert kinestack.json("tensor", "classify", "set.csv", "--group=none", *words)["accuracy"] == 1


def test_the_saved_model_classifies_new_volumes(kinestack):
    volumes, labels = classes([7, 7])
    write_set("set", volumes[:-1], labels[:-1])
    np.save("new.npy", 50 * volumes[-1] + 9)
    kinestack("tensor", "classify", "set", "-o", "model", "--ranks=4", "--classifier=svm")
    words = "tensor", "classify", "new.npy", "-o", "out", "--model"
    assert kinestack.json(*words, "model")["predicted"] == {"new.npy": "1"}
    assert "new.npy,1," in Path("out/answers.csv").read_text()
    assert "for training" in kinestack.refusal(*words, "model", "--ranks=2")
    assert "no model" in kinestack.refusal(*words[:4], "p", "--model", "out")


def test_refusals(kinestack, scan):
    words = "tensor", "compress", "scan.nii.gz", "-o", "c"
    assert "impossible" in kinestack.refusal(*words, "--ranks", "21,2,2")
    assert "exclude" in kinestack.refusal(*words, "--ranks", "2", "--error", "0.1")
    assert "no labels" in kinestack.refusal("tensor", "classify", *words[2:])
    assert not Path("c").exists()


def write_set(form, volumes, labels):
    parts = {"train": np.s_[::3], "val": np.s_[1::3], "test": np.s_[2::3]}
    if form == "set.npz":
        arrays = {f"{name}_images": volumes[part] for name, part in parts.items()}
        np.savez_compressed(
            form, **arrays, **{f"{k}_labels": labels[p, None] for k, p in parts.items()}
        )
    elif form == "set.mat":
        savemat(form, {"fea": volumes.transpose(2, 3, 1, 0), "gnd": labels.astype(float)})
    elif form == "set.h5":
        with h5py.File(form, "w") as file:
            file["x"], file["y"] = volumes, [str(label) for label in labels]
    else:
        rows = ["Path;Label"]
        for index, (volume, label) in enumerate(zip(volumes, labels, strict=True)):
            Path(f"set/{label}").mkdir(parents=True, exist_ok=True)
            np.save(f"set/{label}/{index:02}.npy", volume)
            rows.append(f"set/{label}/{index:02}.npy;{label}")
        Path("set.csv").write_text("\n".join(rows))


@pytest.mark.parametrize("form", ["set.npz", "set.mat", "set.h5", "set", "set.csv"])
def test_each_form_of_a_set(kinestack, form):
    volumes, labels = classes([12, 6])
    write_set(form, volumes, labels)
    np.save("new.npy", volumes[-1])
    found = kinestack.json("tensor", "classify", form, "-o", "out", *QUICK, "--predict", "new.npy")
    assert (found["accuracy"], found["majority_rate"]) == (1, 2 / 3)
    assert found["predicted"] == {"new.npy": "1"}


def test_the_score_comes_with_the_majority_rate(kinestack):
    volumes = np.random.default_rng(0).random((40, 6, 7, 8), np.float32)
    labels = np.where(np.arange(40) < 32, "<b>", "=1+1")
    np.savez("set.npz", volumes=volumes, labels=labels)
    printed = kinestack("tensor", "classify", "set.npz", "-o", "out")
    assert "majority rate      80.0%" in printed
    assert "balanced accuracy" in printed
    assert "than always answering the largest class" in printed
    assert "<b>" not in Path("out/report.html").read_text("utf-8")
    assert "'=1+1" in Path("out/classes.csv").read_text("utf-8")


def test_search_saves_an_index_that_serves_again(kinestack):
    volumes, labels = classes([5, 5])
    write_set("set", volumes, labels)
    np.save("q.npy", volumes[7] + 0.01)
    words = "tensor", "search", "q.npy", "-k", 3, "--in"
    first = kinestack.json(*words, "set", "-o", "a")["neighbours"]
    assert first["q.npy"][0]["name"] == "1/07.npy"
    assert kinestack.json(*words, "a/index.h5", "-o", "b")["neighbours"] == first
    with Path("b/neighbours.csv").open() as file:
        assert [row["label"] for row in csv.DictReader(file)] == ["1"] * 3
    assert "is not an index" in kinestack.refusal(*words, "a/result.h5", "-o", "c")
    np.save("q.npy", volumes[7, 1:])
    assert "q.npy is 7×9×10" in kinestack.refusal(*words, "a", "-o", "c")


def test_an_earlier_output_inside_a_set_is_no_part_of_it(kinestack):
    write_set("set", *classes([2, 2]))
    kinestack("tensor", "search", "set/0/00.npy", "--in", "set", "-o", "set/first")
    assert len(ks.tensor.build_index("set", 2).labels) == 4


def test_expand_names_a_lost_unit_and_type(kinestack):
    with h5py.File("in.h5", "w") as file:
        file["mask"] = noisy((6, 7, 8), (2, 2, 2), 0) > 0
        file["mask"].attrs.update(spacing=[3, 2, 1], unit="nm")
    kinestack("tensor", "compress", "in.h5", "-o", "c")
    printed = kinestack("tensor", "expand", "c", "-o", "out.nii")
    assert "does not keep the unit, nm" in printed
    assert "no bool, so the values are uint8" in printed
