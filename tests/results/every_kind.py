"""Small results of every kind, from simulated files in the present folder.

With a release on the path, ``python tests/results/every_kind.py ARCHIVE.tar.xz`` makes the archive
of its results that `test_released.py` reads.
"""

import contextlib
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

import kinestack as ks
from kinestack.cli import main
from tests import scenes, stacks
from tests.manual import inputs

COMMANDS = {
    "speckle": "speckle a.npy --classes 2,6 --fps 30 --descriptors gd,mean,lasca --pixel-size 9um",
    "compare": "compare a.npy b.npy --classes 2,6 --descriptors gd",
    "regions": "segment a.npy --count 2 --pixel-size 9um",
    "pca": "pca a.npy --keep 2-4,7 --fps 30",
    "activity": "activity a.npy --window 8 --region left=:,:12 --region :,12: --fps 30",
    "lsci": "lsci a.npy --window 3 --exposure 5ms --stack",
    "history": "history a.npy --row 3 --bands 2",
    "vibration": "vibration shaken.npy --fps 250",
    "points": "points shaken.npy --fps 250 --point 12,12",
    "rod": "rod rod.npy --fps 250 --length 0.5 --diameter 3mm --density 2700",
    "fabric": "fabric fabrics.csv --fps 60",
    "fabric-prediction": "fabric fabric3.npy --model fabric --fps 60",
    "sound": "sound shaken.npy --fps 250",
    "magnify": "magnify shaken.npy --fps 250 --band 25,35 --format npy",
    "flow": "flow swirl.npy --fps 10",
    "texture": "texture clips/ --method dis,normal",
    "texture-labels": "texture clips/drift/0.npy --model texture --blocks 32",
    "compress": "tensor compress a.npy --ranks 4",
    "classify": "tensor classify scans/",
    "search": "tensor search scans/0/0.npy --in scans/",
    "segment": "sar segment radar.tif --scale intensity --looks 1 --correlation 1",
    "colseg": "sar colseg radar.tif --labels segment --scale intensity",
    "train": "train extension speech/ --steps 2 --width 2",
    "sound-extended": "sound shaken.npy --fps 960 --extension train",
}
"""By the folder that each writes. Later ones read what earlier ones wrote."""
NEED_TORCH = ("train", "sound-extended")


def write_inputs():
    import tifffile

    np.save("a.npy", stacks.lively((24, 20, 28)))
    np.save("b.npy", stacks.lively((24, 20, 28), seed=1) // 2)
    np.save("shaken.npy", inputs.frames(80, (32, 40)))
    np.save("swirl.npy", scenes.clip("swirl", 0, (4, 40, 48)))
    time = np.arange(600) / 250
    ringing = np.sin(2 * np.pi * 8 * time) + np.sin(2 * np.pi * 50.1 * time)
    np.save("rod.npy", ringing + np.random.default_rng(0).normal(0, 0.1, 600))
    tifffile.imwrite("radar.tif", ks.simulate.sar_scene((40, 48), regions=3).image)
    for name in ("fabrics.csv", "clips/", "scans/", "speech/"):
        inputs.provide(name)


def without_a_command():
    """The results that only functions give. The commands must have run."""
    frames = np.load("swirl.npy")[:2, :16, :24]
    flow = ks.flow.estimate(frames)
    return {
        "fit": ks.pca.fit("a.npy"),
        "cooccurrence": ks.speckle.cooccurrence(ks.speckle.time_history("a.npy", row=3)),
        "features": ks.flow.features(frames),
        "confidence": ks.flow.confidence(frames, flow),
        "invariants": ks.flow.invariants(flow),
        "steerable": ks.pyramid.steerable(frames, 1),
        "laplacian": ks.pyramid.laplacian(frames, 1),
        "riesz": ks.pyramid.riesz(frames, 1),
        "classification": ks.load("texture/result.h5").classify("clips/shake/1.npy"),
        "index": ks.load("search/index.h5"),
    }


def write_archive(path):
    write_inputs()
    with tarfile.open(path, "w:xz") as archive:
        for name, words in COMMANDS.items():
            assert main([*words.split(), "-o", name]) == 0
            archive.add(f"{name}/result.h5", f"{name}.h5")
        for name, result in without_a_command().items():
            result.save(f"{name}.h5")
            archive.add(f"{name}.h5")


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_archive(target)
