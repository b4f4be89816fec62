"""For each format, a writer and its library's own bulk read into (T, H, W)."""

import av
import h5py
import hdf5plugin
import nibabel
import numpy as np
import pydicom
import scipy.io
import tifffile
import zarr
from PIL import Image

from kinestack.io.formats import cine
from tests.io import cine_files, dicom_files, microscope_files, test_ser
from tests.io.test_matlab import write_v73

SHAPE = (128, 512, 512)


def hdf5(**layout):
    def write(path, frames):
        with h5py.File(path, "w") as file:
            file.create_dataset("a", data=frames, **layout)

    return write, read_hdf5


def read_hdf5(path, name="a"):
    with h5py.File(path) as file:
        return file[name][:]


def write_entries(path, frames):
    """The stack among 500 other entries, as an instrument records its state."""
    with h5py.File(path, "w") as file:
        file["entry/data/data"] = frames
        for k in range(500):
            file[f"entry/instrument/motor{k // 10}/value{k % 10}"] = k


def write_nexus(path, frames):
    write_entries(path, frames)
    with h5py.File(path, "a") as file:
        file["entry"].attrs["NX_class"] = "NXentry"
        file["entry/data"].attrs.update(NX_class="NXdata", signal="data")


def search_hdf5(path):
    with h5py.File(path) as file:
        stacks = []
        file.visititems(
            lambda _, item: stacks.append(item) if getattr(item, "ndim", 0) == 3 else None
        )
        return stacks[0][:]


def write_mat73(path, frames):
    with h5py.File(path, "w", userblock_size=512) as file:
        write_v73(file, {"a": frames.transpose(1, 2, 0)})
    with path.open("rb+") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def mat(packed):
    return (
        lambda path, a: scipy.io.savemat(path, {"a": a.transpose(1, 2, 0)}, do_compression=packed),
        lambda path: scipy.io.loadmat(path)["a"].transpose(2, 0, 1).copy(),
    )


def folder(suffix, **options):
    def write(path, frames):
        path.mkdir()
        for k, frame in enumerate(
            frames if suffix in ("png", "tif", "pgm") else np.uint8(frames >> 4)
        ):
            Image.fromarray(frame).save(path / f"{k:03}.{suffix}", **options)

    def read(path):
        files = sorted(path.iterdir())
        return (
            tifffile.imread(files) if suffix == "tif" else np.stack([Image.open(f) for f in files])
        )

    return write, read


def video(codec, **options):
    def write(path, frames):
        with av.open(str(path), "w") as container:
            stream = container.add_stream(codec, 30, options)
            coder = stream.codec_context
            coder.height, coder.width = frames.shape[1:]
            coder.pix_fmt = "yuv444p" if coder.height % 2 or coder.width % 2 else "yuv420p"
            for frame in np.uint8(frames >> 4):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
            container.mux(stream.encode())

    def read(path):
        with av.open(str(path)) as container:
            container.streams.video[0].codec_context.thread_type = "AUTO"
            return np.stack(
                [frame.to_ndarray(format="gray") for frame in container.decode(video=0)]
            )

    return write, read


def write_mraw(path, frames):
    frames.tofile(path)
    fields = zip(
        ("Total Frame", "Image Height", "Image Width", "Color Bit"), (*SHAPE, 16), strict=True
    )
    path.with_suffix(".cih").write_text("".join(f"{name} : {value}\n" for name, value in fields))


def read_cine(path):
    import pims

    with pims.Cine(str(path)) as frames:
        return np.stack(list(frames))


def write_files(write, suffix, each):
    """A folder of numbered files, with `each` frames in a file."""

    def write_all(path, frames):
        path.mkdir()
        for k in range(0, len(frames), each):
            write(path / f"{k // each:03}.{suffix}", frames[k : k + each])

    return write_all


def read_dicom(path):
    files = sorted(map(pydicom.dcmread, path.iterdir()), key=lambda f: f.ImagePositionPatient[2])
    return np.stack([file.pixel_array for file in files])


def read_ser(path):
    with av.open(str(path)) as container:
        return np.stack([frame.to_ndarray() for frame in container.decode(video=0)])


def write_micromanager(path, frames):
    places = [(k, 0, 0, 0) for k in range(len(frames))]
    microscope_files.micromanager(path, frames, places, Frames=len(frames))


def read_npz(path):
    with np.load(path) as archive:
        return archive["a"]


NIFTI = (
    lambda path, a: nibabel.Nifti1Image(a.T, np.eye(4)).to_filename(path),
    lambda path: np.asarray(nibabel.load(path, mmap=False).dataobj).T,
)
CASES = {
    "plain.h5": hdf5(),
    "frames.h5": hdf5(chunks=(1, *SHAPE[1:])),
    "gzip.h5": hdf5(chunks=(1, *SHAPE[1:]), compression="gzip", compression_opts=1),
    "blosc.h5": hdf5(chunks=(8, 128, 128), **hdf5plugin.Blosc()),
    "entries.h5": (write_entries, search_hdf5),
    "entries.nxs": (write_nexus, lambda path: read_hdf5(path, "entry/data/data")),
    "a.npy": (np.save, np.load),
    "plain.npz": (lambda path, a: np.savez(path, a=a), read_npz),
    "packed.npz": (lambda path, a: np.savez_compressed(path, a=a), read_npz),
    "a.zarr": (
        lambda path, a: zarr.create_array(path, data=a, chunks=(1, *SHAPE[1:])),
        lambda path: zarr.open_array(path)[:],
    ),
    "plain.tif": (tifffile.imwrite, tifffile.imread),
    "packed.tif": (lambda path, a: tifffile.imwrite(path, a, compression="zlib"), tifffile.imread),
    "v6.mat": mat(packed=False),
    "v7.mat": mat(packed=True),
    "v73.mat": (write_mat73, lambda path: read_hdf5(path).transpose(0, 2, 1).copy()),
    "a.nii": NIFTI,
    "a.nii.gz": NIFTI,
    "a.raw": (lambda path, a: a.tofile(path), lambda path: np.fromfile(path, "u2").reshape(SHAPE)),
    "a.mraw": (write_mraw, lambda path: np.fromfile(path, "u2").reshape(SHAPE)),
    "a.cine": (lambda path, a: cine_files.write(path, a, times=np.arange(len(a))), read_cine),
    "packed10.cine": (
        lambda path, a: cine_files.write(path, a >> 2, packing=256, times=np.arange(len(a))),
        lambda path: cine._linear_table()[read_cine(path)],
    ),
    "a.ser": (lambda path, a: test_ser.write(path, np.uint8(a >> 4)), read_ser),
    "scanimage.tif": (microscope_files.scanimage, tifffile.imread),
    "MMStack.ome.tif": (write_micromanager, tifffile.imread),
    "h264.mts": video("libx264", preset="veryfast"),
    "h264.mp4": video("libx264", preset="veryfast"),
    "mpeg4.avi": video("mpeg4"),
    "png": folder("png", compress_level=1),
    "jpeg": folder("jpg"),
    "bmp": folder("bmp"),
    "tiffs": folder("tif"),
    "pgm": folder("pgm"),
    "parts": (
        write_files(tifffile.imwrite, "tif", 32),
        lambda path: tifffile.imread(sorted(path.iterdir())).reshape(SHAPE),
    ),
    "raws": (
        write_files(lambda path, a: a.tofile(path), "raw", 1),
        lambda path: np.stack([np.fromfile(f, "u2") for f in sorted(path.iterdir())]).reshape(
            SHAPE
        ),
    ),
    "dicom": (dicom_files.slices, read_dicom),
}
OPTIONS = {"a.raw": {"shape": SHAPE, "dtype": "u2"}, "raws": {"shape": SHAPE[1:], "dtype": "u2"}}
LIBRARIES = {
    suffix: library
    for library, suffixes in {
        "h5py": "h5 nxs",
        "NumPy": "npy npz raw mraw raws",
        "zarr": "zarr",
        "tifffile": "tif tiffs parts",
        "SciPy": "mat",
        "nibabel": "nii gz",
        "pims": "cine",
        "PyAV": "mp4 avi mts ser",
        "Pillow": "png jpeg bmp pgm",
        "pydicom": "dicom",
    }.items()
    for suffix in suffixes.split()
}
