"""Simulated files for the manual's examples, made from the names that those give.

A name that `BY_NAME` lacks becomes a recording of a vibrating texture, in the format of its suffix;
a name that ends in a slash becomes a folder of its frames.
"""

from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import kinestack as ks
from kinestack.io import write_stack
from tests import scenes, volumes
from tests.io import cine_files
from tests.vibration.filming import film, tone


def frames(count=80, size=(32, 40), seed=0):
    return film(0.1 * tone(31, count), size=size, noise=3, seed=seed)


def save(path, stack):
    """Write a stack in the format of the name's suffix, or as a folder of pictures."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.suffix:
        path.mkdir()
        for k, frame in enumerate(stack):
            Image.fromarray(frame).save(path / f"frame{k:03}.png")
    elif path.suffix in (".mp4", ".avi", ".mov", ".mkv"):
        _save_video(path, stack)
    elif path.suffix == ".cine":
        cine_files.write(path, stack)
    elif path.suffix in (".bin", ".raw"):
        stack.tofile(path)
    elif path.suffix == ".png":
        Image.fromarray(stack[0]).save(path)
    elif path.name.endswith((".nii", ".nii.gz")):
        import nibabel

        nibabel.Nifti1Image(stack.T, np.eye(4)).to_filename(path)
    else:
        with write_stack(path, stack.shape, stack.dtype, fps=30) as out:
            out[:] = stack


def _save_video(path, stack):
    import av

    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 30, {"qp": "0", "preset": "ultrafast"})
        stream.codec_context.height, stream.codec_context.width = stack.shape[1:]
        for frame in stack:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        container.mux(stream.encode())


def _stack(make, *arguments, **keywords):
    return lambda path: save(path, make(*arguments, **keywords))


def _recordings(path):
    for seed in range(2):
        save(path / f"{seed}.h5", frames(seed=seed))


def _radar(path, seed=0, kind="db"):
    import tifffile

    image = ks.simulate.sar_scene((200, 200), regions=4, seed=seed).image
    phase = np.exp(7j * np.random.default_rng(0).random(image.shape)).astype(np.complex64)
    forms = {"db": 10 * np.log10(image), "intensity": image, "complex": np.sqrt(image) * phase}
    path.parent.mkdir(exist_ok=True)
    tifffile.imwrite(path, forms[kind])


def _dates(path):
    for seed in range(2):
        _radar(path / f"{seed}.tif", seed, "intensity")


def _clips(path):
    for kind in ("drift", "shake"):
        for seed in range(3):
            save(path / kind / f"{seed}.npy", scenes.clip(kind, seed, (8, 64, 64)))


def _clip_table(path):
    _clips(folder := path.with_name("listed"))
    lines = [f"{file},{file.parent.name}" for file in sorted(folder.glob("*/*"))]
    path.write_text("\n".join(["file,label", *lines]))


def _fabric(stiffness, seed=0):
    return film(0.1 * tone(2 * np.sqrt(stiffness), 256, 60), size=(32, 32), seed=seed)


def _fabric_table(path):
    lines = ["clip,specimen,stiffness"]
    for k, stiffness in enumerate(np.geomspace(4, 40, 8)):
        save(path.with_name(f"fabric{k}.npy"), _fabric(stiffness, k))
        lines.append(f"fabric{k}.npy,{k},{stiffness}")
    path.write_text("\n".join(lines))


def _study_table(path):
    lines = ["file,group,sample,time (min)"]
    for seed in range(2):
        save(path.with_name(f"sample{seed}.h5"), frames(seed=seed))
        lines.append(f"sample{seed}.h5,control,A,{10 * seed}")
    path.write_text("\n".join(lines))


def _rod():
    return film(0.2 * (tone(7, 4000, 2500) + tone(43.87, 4000, 2500)), size=(16, 32))


def _signal(path):
    import scipy.io

    scipy.io.savemat(path, {"S": {"averageNoAlignment": tone(7), "samplingRate": 250.0}})


def _speech(path):
    from scipy.io import wavfile

    path.mkdir()
    for seed, speaker in enumerate(["anna", "ben", "ben"]):
        noise = np.random.default_rng(seed).normal(0, 3000, 16000)
        wavfile.write(path / f"{seed}_{speaker}_0.wav", 8000, noise.astype(np.int16))


def _volume(seed=0):
    return volumes.noisy((12, 14, 10), (2, 2, 2), 0.01, seed)


def _volumes(path):
    for k, (volume, label) in enumerate(zip(*volumes.classes((6, 6)), strict=True)):
        save(path / str(label) / f"{k}.npy", np.float32(volume))


BY_NAME = {
    "fruit.mp4": _stack(lambda: ks.simulate.drying_coin((40, 128, 160)).stack),
    "run.cine": _stack(frames, 400),
    "river.mp4": _stack(scenes.clip, "swirl", 0),
    "pair/frame*.png": lambda path: save(path.parent, scenes.clip("drift", 0)[:2]),
    "run.bin": _stack(np.ones, (2, 512, 512), "u2"),
    "runs/": _recordings,
    "day*/*.h5": lambda path: _recordings(Path("day1")),
    "run.tif": _stack(frames, 40, (96, 160)),
    "dark.tif": _stack(np.full, (2, 96, 160), 3, "u1"),
    "flat.tif": _stack(np.full, (2, 96, 160), 200, "u1"),
    "paint.h5": _stack(frames, 320, (64, 128)),
    "cortex.tif": _stack(frames, 40, (64, 128)),
    "seed.tif": _stack(frames, 64, (256, 32)),
    "dishes/": _recordings,
    "wells.png": _stack(lambda: np.uint8(1 + np.indices((1, 32, 40))[2] // 20)),
    "belt.avi": _stack(frames, 80, (64, 80)),
    "pump.cine": _stack(frames, 400),
    "speech/": _speech,
    "bag.mp4": _stack(frames, 480),
    "rod.mp4": _stack(_rod),
    "rod.mat": _signal,
    "drying.csv": _study_table,
    "fabrics.csv": _fabric_table,
    **dict.fromkeys(["new1.mp4", "new2.mp4"], _stack(_fabric, 15)),
    "clips/": _clips,
    "clips.csv": _clip_table,
    "new.mp4": _stack(scenes.clip, "drift", 9, (8, 64, 64)),
    "more/": _clips,
    "scan.nii.gz": _stack(volumes.noisy, (64, 200, 16), (3, 3, 3), 0.001),
    **dict.fromkeys(["new.nii.gz", "query.nii.gz"], _stack(_volume)),
    **dict.fromkeys(["scans/", "queries/"], _volumes),
    "volumes/": lambda path: [save(path / f"{k}.npy", _volume(k)) for k in range(2)],
    **dict.fromkeys(["vv.tif", "vh.tif", "a.tif", "b.tif"], _radar),
    "slc.tiff": partial(_radar, kind="complex"),
    "dates/": _dates,
}
_SUFFIXES = ".mp4 .avi .mov .mkv .cine .h5 .tif .tiff .npy .zarr .png .nii .nii.gz /"


def provide(name):
    """Make the file or folder `name` in the present folder, if it names one that is not there."""
    if any(Path().glob(name.rstrip("/"))) if "*" in name else Path(name).exists():
        return
    if name in BY_NAME:
        BY_NAME[name](Path(name))
    elif name.endswith(tuple(_SUFFIXES.split())):
        save(Path(name), frames())
