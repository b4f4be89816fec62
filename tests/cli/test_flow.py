import csv
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image

import kinestack as ks
from tests import scenes


def rows(path):
    return list(csv.DictReader(Path(path).read_text("utf-8").splitlines()))


@pytest.fixture
def spiral(kinestack):
    stack = scenes.affine((7, 60, 70), ((0.01, -0.02), (0.02, 0.01)), (1.5, 0))[0]
    np.save("spiral.npy", stack)
    return stack


def test_flow_writes_fields_maps_and_features(kinestack, spiral, device):
    summary = kinestack.json(
        "flow", "spiral.npy", "-o", "o", "--blocks=3x30x35", "--device", device
    )
    with h5py.File("o/flow.h5") as file:
        flow = file["flow"][:]
    assert np.allclose(flow, ks.flow.estimate(spiral, device="cpu"), atol=1e-3)
    motion, speeds = ks.load("o/result.h5"), np.linalg.norm(flow, axis=-1)
    assert np.allclose(motion.speed, speeds.mean(axis=0), rtol=1e-4)
    assert summary["mean_speed"] == pytest.approx(speeds.mean(), rel=1e-4)
    assert np.median([motion.divergence, motion.curl], (1, 2)) == pytest.approx([0.02, 0.04], 0.1)
    table = rows("o/features.csv")
    assert len(table) == 8
    assert float(table[-1]["magnitude"]) == pytest.approx(speeds[3:, 30:, 35:].mean(), rel=1e-4)
    assert Path("o/report.html").read_text("utf-8").count("<img") == 5


def test_two_pictures_give_a_table_in_units(kinestack, spiral):
    for name, frame in zip(("late.png", "early.png"), spiral, strict=False):
        Image.fromarray(frame).save(name)
    Image.fromarray(np.indices((60, 70))[1] < 50).save("mask.png")
    units = "--pixel-size=50um", "--interval=2ms", "--grid=10", "--mask=mask.png"
    summary = kinestack.json("flow", "late.png", "early.png", "-o", "o", *units, "--device=cpu")
    assert summary["mean_speed_mm_per_s"] == pytest.approx(25 * summary["mean_speed"])
    assert summary["valid_share"] == 1
    table = np.genfromtxt("o/vectors.csv", delimiter=",", names=True)
    assert np.array_equal(table["valid"], table["x"] < 50)
    table = table[table["valid"] == 1]
    truth = 1.5 + 0.01 * (table["x"] - 34.5) - 0.02 * (table["y"] - 29.5)
    assert np.allclose(table["u_mm_per_s"], 25 * truth, atol=2.5)
    assert np.allclose(table["x_mm"], 0.05 * table["x"])
    assert np.median(table["vorticity_per_s"]) == pytest.approx(20, rel=0.05)


def test_pairs_are_asked_for_and_then_kept_apart(kinestack):
    pairs = [scenes.affine((2, 96, 96), shift=(k, 1), seed=k, grain=1)[0] for k in (1, 2, 3)]
    np.save("pairs.npy", np.concatenate(pairs))
    words = "flow", "pairs.npy", "--device=cpu", "--fps=10", "--pixel-size=1mm", "--no-report"
    assert "--pairs" in kinestack(*words, "-o", "film")
    summary = kinestack.json(*words, "--pairs", "-o", "o")
    assert (summary["fields"], summary["mean_speed_mm_per_s"], summary["notes"]) == (3, None, [])
    each, mean = (
        np.genfromtxt(f"o/{name}.csv", delimiter=",", names=True)
        for name in ("vectors", "mean_vectors")
    )
    assert np.allclose(each["u_mm_per_frame"], each["field"] + 1, atol=0.05)
    assert np.allclose([mean["u"], mean["valid"]], [[2], [1]], atol=0.05)


def test_motion_that_is_all_lost_is_not_resolved(kinestack):
    np.save("noise.npy", np.random.default_rng(0).random((3, 64, 64)))
    assert "not resolved" in kinestack("flow", "noise.npy", "-o", "o", "--device=cpu")
    assert np.isnan(ks.load("o/result.h5").curl).all()


def test_numbered_files_are_replaced_as_a_whole(kinestack, spiral):
    words = "flow", "spiral.npy", "-o", "o", "--format", "flo", "--device", "cpu"
    kinestack(*words, "--pictures")
    assert np.array_equal(
        ks.flow.read_flo("o/flow_00005.flo"), ks.flow.estimate(spiral, device="cpu")[5]
    )
    red, green, blue = Image.open("o/flow_00005.png").getpixel((35, 30))
    assert red == 255 > 2 * max(green, blue)
    assert "exists" in kinestack.refusal(*words)
    Path("o/flow_notes.flo").touch()
    kinestack(*words, "--frames", ":2", "--overwrite")
    assert sorted(p.name for p in Path("o").glob("flow*")) == ["flow_00000.flo", "flow_notes.flo"]


def test_fields_in_the_other_format_are_kept_and_named(kinestack, spiral):
    words = "flow", "spiral.npy", "-o", "o", "--frames", ":2", "--device", "cpu", "--overwrite"
    assert "earlier run" not in kinestack(*words)
    assert "earlier run left flow.h5" in kinestack(*words, "--format", "flo")
    assert "earlier run left flow_00000.flo" in kinestack(*words)
    assert sorted(p.name for p in Path("o").glob("flow*")) == ["flow.h5", "flow_00000.flo"]


def test_flow_refuses_bad_options_and_leaves_nothing(kinestack, spiral):
    words = "flow", "spiral.npy", "-o", "o"
    assert "dis or brox" in kinestack.refusal(*words, "--method", "sift")
    assert "16x32x32" in kinestack.refusal(*words, "--blocks", "8x8")
    assert "too small" in kinestack.refusal(*words, "--roi", "0:5,0:50")
    with pytest.raises(ks.InputError, match="h5 or flo"):
        ks.batch("flow", "spiral.npy", "o", suffix="npy")
    assert not Path("o").exists()


@pytest.fixture
def clips(kinestack):
    """A folder for each class, in which one clip is a folder of pictures."""
    for kind in ("drift", "shake"):
        Path("clips", kind).mkdir(parents=True)
        for seed in range(3):
            np.save(f"clips/{kind}/{seed}.npy", scenes.clip(kind, seed, (8 + seed, 40, 48)))
    Path("clips/shake/pictures").mkdir()
    for t, frame in enumerate(scenes.clip("shake", 9)):
        Image.fromarray(frame).save(f"clips/shake/pictures/{t}.png")


def test_texture_goes_from_folders_to_a_model_and_on_to_labels(kinestack, clips):
    Path("clips/drift/torn.avi").write_bytes(b"RIFF")
    choices = "--method=dis,normal", "--confidence=none,residual", "--blocks=whole,4xallxall"
    summary = kinestack.json("texture", "clips", "-o", "clips/model", *choices, "--device=cpu")
    assert (summary["classes"], summary["confusion"]) == (["drift", "shake"], [[3, 0], [0, 4]])
    assert list(summary["skipped"]) == ["drift/torn.avi"]
    assert len(rows("clips/model/comparison.csv")) == 8
    assert kinestack.json("texture", "clips", "-o", "again")["skipped"] == summary["skipped"]

    np.save("new.npy", np.concatenate([scenes.clip(k, 20) for k in ("drift", "shake")], axis=2))
    words = "texture", "new.npy", "clips/shake", "--model", "clips/model", "-o", "found"
    labels = kinestack.json(*words, "--blocks", "48", "--device=cpu")["labels"]
    assert list(labels.values())[1:] == ["shake"] * 4
    assert [row["label"] for row in rows("found/blocks.csv")[:2]] == ["drift", "shake"]
    assert ks.load("found/result.h5").clips["1"].label_map.tolist() == [[[0, 1]]]
    assert Path("found/label_map_5.png").exists()


def test_a_table_gives_labels_and_groups_which_stay_text(kinestack, clips):
    names = {"drift": "=1+1", "shake": "<b>水 $\\x$"}
    lines = [f"{kind}\\{k}.npy;{names[kind]};day {k}" for kind in names for k in range(3)]
    lines[0] = lines[0].replace("day ", "day\xa0")
    Path("clips/list.csv").write_text("\n".join(["File;Label;Group", *lines]), "utf-8-sig")
    assert kinestack.json("texture", "clips/list.csv", "-o", "o", "--device=cpu")["accuracy"] == 1
    assert ks.load("o/result.h5").groups == ("day 0", "day 1", "day 2") * 2
    assert rows("o/clips.csv")[0]["label"] == "'=1+1"
    assert "&lt;b&gt;水" in Path("o/report.html").read_text("utf-8")


def test_texture_refuses_what_it_cannot_use(kinestack, clips):
    def refusal(*words):
        return kinestack.refusal("texture", *words, "-o", "o")

    Path("twice.csv").write_text("file,label\nclips/drift/0.npy,a\n./clips/drift/0.npy,b\n")
    ks.flow.features("clips/drift/0.npy", device="cpu").save("features.h5")
    assert "twice" in refusal("twice.csv")
    assert "one for each class" in refusal("clips/drift")
    assert "--model" in refusal("clips/drift/0.npy")
    assert "no model" in refusal("clips", "--model", "features.h5")
    assert "a model fixes" in refusal("clips", "--model", "features.h5", "--method", "brox")
    assert not Path("o").exists()


def test_the_traffic_clips_go_from_folder_to_confusion_matrix(kinestack, data):
    summary = kinestack.json("texture", data / "flow/traffic", "-o", "o", "--device", "cpu")
    assert summary["classes"] == ["heavy", "light", "medium"]
    assert np.sum(summary["confusion"], axis=1).tolist() == [8, 8, 8]
    assert np.trace(summary["confusion"]) >= 17  # The least that a peer gets.


def test_training_leaves_a_table_called_labels_alone(kinestack, clips):
    Path("o").mkdir()
    Path("o/labels.csv").write_text("mine")
    kinestack("texture", "clips", "-o", "o", "--device=cpu", "--overwrite")
    assert Path("o/labels.csv").read_text() == "mine"


def test_tiff_stacks_in_a_folder_are_clips_and_an_empty_class_is_named(kinestack, clips):
    Path("clips/fire").mkdir()
    Path("clips/drift/day").mkdir()
    for seed in (5, 6):
        tifffile.imwrite(f"clips/drift/day/{seed}.tif", scenes.clip("drift", seed))
    summary = kinestack.json("texture", "clips", "-o", "o", "--device=cpu")
    assert (summary["confusion"], list(summary["skipped"])) == ([[5, 0], [0, 4]], ["fire"])


def test_what_would_inflate_the_score_is_refused_or_named(kinestack, clips):
    Path("clips/drift/copy.npy").write_bytes(Path("clips/drift/0.npy").read_bytes())
    names = "drift/0", "drift/copy", "shake/0", "shake/1"
    lines = [f"clips/{name}.npy,{name[:5]},{name[:5]}" for name in names]
    Path("list.csv").write_text("\n".join(["file,label,groups", *lines]))
    assert "--group groups" in kinestack.refusal("texture", "list.csv", "-o", "o")
    printed = kinestack("texture", "list.csv", "-o", "o", "--device=cpu", "--group", "none")
    assert "copy.npy has exactly the features of clips/drift/0.npy" in printed
    Path("clips/drift/link.npy").symlink_to("1.npy")
    assert "twice" in kinestack.refusal("texture", "clips", "-o", "p")
    with pytest.raises(ks.InputError, match="twice"):
        ks.texture.train(["clips/drift/0.npy", "clips/shake/0.npy"] * 2, "abab")
