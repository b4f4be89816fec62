"""Stacks and results that do not fit in the budget."""

import errno
import os
import tempfile
import tracemalloc
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import kinestack as ks
from kinestack import backend, execution, io
from kinestack.backend import host
from kinestack.execution import primitives
from kinestack.io import scratch
from tests import reference, stacks
from tests.reference import assert_close
from tests.vibration import filming

STACK = stacks.lively((48, 200, 160), "uint16")
MASK = stacks.disc(STACK.shape[1:]) & (np.arange(200) % 70 < 45)[:, None]


class Chunked:
    """An array that counts how often each of its chunks would be decoded."""

    def __init__(self, values, chunks):
        self.values, self.shape, self.dtype, self.chunks = (
            values,
            values.shape,
            values.dtype,
            chunks,
        )
        self.decoded = np.zeros([-(-n // c) for n, c in zip(self.shape, chunks, strict=True)], int)

    def __getitem__(self, key):
        parts = zip(self.shape, key, self.chunks, strict=True)
        self.decoded[np.ix_(*(np.unique(np.arange(n)[k] // c) for n, k, c in parts))] += 1
        return self.values[key]


class Copy(execution.FrameStep):
    stage, frame_bytes, result_bytes, overlap = "copy", 0, STACK[0].nbytes, 1

    def __call__(self, frames, work):
        return frames[:-1].copy()


def peak_of(call):
    """The most that arrays take during a warm call, and its result."""
    call()
    tracemalloc.start()
    try:
        result = call()
        return tracemalloc.get_traced_memory()[1], result
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("memory", ["1500kB", "100MB"])
@pytest.mark.parametrize("chunks", [(1, 200, 160), (5, 64, 64), (48, 16, 16)])
def test_each_chunk_is_decoded_once(device, chunks, memory):
    by_pixels, by_frames = Chunked(STACK, chunks), Chunked(STACK, chunks)
    model = ks.pca.fit(by_pixels, mask="auto", device=device, memory=memory)
    assert_close(model.eigenvalues, reference.pca(STACK)[0], 1e-9)
    with execution.running(device, memory, None) as context:
        parts = execution.map_frames(execution.Source(context, by_frames), Copy())
        assert_array_equal(np.concatenate([backend.to_host(part) for _, part in parts]), STACK[:-1])
    assert (by_pixels.decoded == 1).all() and (by_frames.decoded == 1).all()


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(
    chunks=st.tuples(st.integers(1, 20), st.integers(1, 17), st.just(5)),
    starts=st.tuples(st.integers(0, 9), st.integers(0, 9)),
    steps=st.tuples(st.integers(1, 4), st.integers(1, 4)),
    size=st.integers(1, 2000),
    most=st.integers(5, 2000),
)
def test_blocks_cover_a_selection_along_its_chunks(chunks, starts, steps, size, most):
    array = Chunked(np.zeros((20, 17, 5), "u1"), chunks)
    frames, rows = (slice(start, None, step) for start, step in zip(starts, steps, strict=True))
    options = io.options.Options(frames=frames, roi=(rows, slice(None)))
    stack = io.Stack(io.arrays.ArrayReader(array, "THW", None, "array"), "array", options)
    covered = np.zeros(stack.shape, int)
    for block in stack.blocks(size, most):
        assert stack[block].nbytes <= most
        covered[block] += 1
    assert (covered == 1).all()
    assert array.decoded.max() == 1 or most < max(size, np.prod(chunks))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    layouts = {"plain": {}, "frames": {"chunks": (1, 200, 160)}}
    layouts["deep"] = {"chunks": (48, 16, 16), "compression": "gzip"}
    for name, layout in layouts.items():
        with h5py.File(folder / f"{name}.h5", "w") as file:
            file.create_dataset("s", data=STACK, **layout)
    np.save(folder / "fortran.npy", np.asfortranarray(STACK.astype(">f4")))
    tifffile.imwrite(folder / "packed.tif", STACK, compression="zlib")
    scipy.io.savemat(folder / "s.mat", {"s": STACK.transpose(1, 2, 0)})
    return folder


@pytest.mark.parametrize(
    "name", ["plain.h5", "frames.h5", "deep.h5", "fortran.npy", "packed.tif", "s.mat"]
)
def test_any_layout_and_its_result_stay_within_the_budget(files, name):
    options = {"classes": (3, 9), "mask": MASK, "device": "cpu"}
    peak, found = peak_of(lambda: ks.speckle.analyze(files / name, memory=2_000_000, **options))
    assert peak <= 2_000_000 < sum(map(len, found.maps.values())) * MASK.size * 4
    expected = ks.speckle.analyze(STACK, **options)
    assert found.correlation_area == pytest.approx(expected.correlation_area, 1e-5)
    for sequence, maps in expected.maps.items():
        for descriptor, image in maps.items():
            assert_close(found.maps[sequence][descriptor], image, 1e-4, f"{sequence} {descriptor}")


OPERATIONS = {
    "fit": lambda path, out, **o: ks.pca.fit(path, mask=MASK, **o),
    "describe": lambda path, out, **o: ks.speckle.describe(path, **o),
    "compare": lambda path, out, **o: ks.speckle.compare(path, path, classes=(3, 9), **o),
    "components": lambda path, out, **o: ks.pca.fit(path, **o).components(path, range(20), **o),
    "reconstruct": lambda path, out, **o: ks.pca.fit(path, **o).reconstruct(
        path, [1], out=next(out), **o
    ),
}


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("budget", [2_000_000, 7_000_000])
def test_every_operation_stays_within_the_budget(files, tmp_path, name, budget):
    names = (tmp_path / f"{k}.h5" for k in range(2))
    options = {"memory": budget, "device": "cpu"}
    assert peak_of(lambda: OPERATIONS[name](files / "plain.h5", names, **options))[0] <= budget


BY_FRAMES = {
    "steerable": lambda path, **o: ks.pyramid.steerable(path, 2, **o).bands[1],
    "riesz": lambda path, **o: ks.pyramid.riesz(path, 2, **o).bands[0],
    "vibration": lambda path, **o: ks.vibration.analyze(path, 250, **o).displacement,
    "rows": lambda path, **o: ks.vibration.recover_sound(path, 250, line_delay=6e-5, **o).raw,
    "flow": lambda path, **o: ks.flow.estimate(path, "normal", **o),
    "confidence": lambda path, **o: ks.flow.confidence(path, method="normal", **o).residual,
    "features": lambda path, **o: ks.flow.features(path, "normal", **o).values,
}


@pytest.fixture(scope="module")
def film(tmp_path_factory):
    path = tmp_path_factory.mktemp("film") / "film.h5"
    with h5py.File(path, "w") as file:
        frames = filming.film(0.3 * filming.tone(31, 160), size=(64, 80))
        file.create_dataset("s", data=frames, chunks=(4, 64, 80))
    return path


@pytest.mark.parametrize("name", BY_FRAMES)
def test_work_by_frames_stays_within_the_budget(film, name):
    expected = BY_FRAMES[name](film, device="cpu")
    tracemalloc.start()
    try:
        found = BY_FRAMES[name](film, device="cpu", memory=5_000_000)
        assert tracemalloc.get_traced_memory()[1] <= 5_000_000
    finally:
        tracemalloc.stop()
    assert_close(found, expected, 1e-4)


def test_flow_says_what_it_can_stream_to(film):
    with pytest.raises(ks.InputError, match="HDF5 dataset"):
        ks.flow.estimate(film, out="flow.h5")


def test_finding_the_lit_area_of_large_frames_stays_within_the_budget(tmp_path):
    frames = STACK[:3].repeat(7, axis=1).repeat(10, axis=2) * stacks.disc((1400, 1600))
    np.save(tmp_path / "s.npy", frames)
    options = {"mask": "auto", "memory": 30_000_000, "device": "cpu"}
    peak, model = peak_of(lambda: ks.pca.fit(tmp_path / "s.npy", **options))
    assert peak <= 30_000_000 and np.mean(model.mask == stacks.disc((1400, 1600))) > 0.95


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_each_step_declares_the_bytes_that_it_takes(monkeypatch, dtype):
    stack, steps = stacks.lively((120, 64, 64), dtype), {}
    plan = primitives._Plan
    monkeypatch.setattr(
        primitives, "_Plan", lambda s, step, *a: plan(s, steps.setdefault(step, step), *a)
    )
    result = ks.speckle.analyze(stack, classes=(5, 20), mask="auto", device="cpu")
    result.pca.reconstruct(stack, range(4), device="cpu")
    assert len({type(step) for step in steps}) >= 5

    def apply(step, values):
        tile = execution.Tile(backend.choose("cpu"), step.lanes or 256)
        tile.values, tile.groups, tile.count = values, values.shape[1], values[0].size
        return step(tile) if callable(step) else step.add(tile, step.start(np))

    for step in steps:
        values = stack.reshape(len(stack), -1, step.lanes or 256)
        declared = step.fixed_bytes + stack[0].size * step.pixel_bytes
        taken, _ = peak_of(lambda: apply(step, values))  # noqa: B023
        # NumPy's own buffer for casts does not grow with the tile.
        assert declared / 8 <= taken <= declared + 8 * np.getbufsize() + 2**13, step.stage


@pytest.mark.parametrize("window", [3, 21])
@pytest.mark.parametrize("memory", [60_000, 300_000])
def test_lasca_in_bands_is_the_definition(device, window, memory):
    stack = STACK[:3, :70, :50]
    found = ks.speckle.describe(stack, "lasca", lasca_window=window, device=device, memory=memory)
    padded = np.pad(stack[1].astype(float), window // 2, constant_values=np.nan)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (window, window))
    assert_close(found["lasca"], np.nanstd(windows, (2, 3)) / np.nanmean(windows, (2, 3)), 1e-5)


@pytest.mark.parametrize("suffix", ["h5", "zarr"])
def test_long_outputs_stream_to_a_path(files, tmp_path, suffix):
    model, options = ks.pca.fit(STACK), {"memory": "2MB", "out": tmp_path / f"out.{suffix}"}
    with model.reconstruct(ks.open(files / "plain.h5", fps=9), range(2, 6), **options) as written:
        assert_close(written[:], reference.filtered(STACK, model.eigenvectors, range(2, 6)), 1e-5)
        assert written.fps == 9
    with pytest.raises(ks.InputError, match="exists"):
        model.components(STACK, 0, **options)


@pytest.fixture
def scratch_files(tmp_path, monkeypatch):
    """Lists the open files of a scratch folder that is the test's own."""
    if not Path("/proc/self/fd").exists():
        pytest.skip("open files without a name are listed only on Linux")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def listed():
        assert not list(tmp_path.iterdir())
        targets = set()
        for link in Path("/proc/self/fd").iterdir():
            with suppress(FileNotFoundError):  # The reading thread opens and closes files too.
                targets.add(link.readlink())
        return [target for target in targets if target.is_relative_to(tmp_path)]

    return listed


def test_scratch_space_is_used_only_where_needed_and_given_back(files, scratch_files):
    for name, copies in (("plain.h5", 0), ("frames.h5", 0), ("packed.tif", 1)):
        seen = set()
        ks.pca.fit(files / name, memory="1MB", progress=lambda *_: seen.add(len(scratch_files())))  # noqa: B023
        assert max(seen) == copies and not scratch_files()

    def stop(stage, done, total):
        if stage == "covariance":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ks.pca.fit(files / "packed.tif", memory="1MB", progress=stop)
    assert not scratch_files()


def test_a_paged_result_is_an_ordinary_one(scratch_files, tmp_path_factory):
    result = ks.speckle.analyze(STACK, classes=(3, 9), memory="2MB", device="cpu")
    image, path = result.maps["P3"]["gd"], tmp_path_factory.mktemp("saved") / "r.h5"
    assert type(image) is np.ndarray and len(scratch_files()) == 1
    image[0] = 7
    result.save(path)
    assert_array_equal(ks.load(path).maps["P3"]["gd"], image)
    assert (image[0] == 7).all()
    del result, image
    assert not scratch_files()


def test_a_full_scratch_disk_is_named(files, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "posix_fallocate", full, raising=False)
    with pytest.raises(OSError, match=r"No space.*TMPDIR"):
        ks.pca.fit(files / "packed.tif", memory="1MB")
    monkeypatch.setattr(scratch, "free_bytes", lambda: 10**6)
    with pytest.raises(ks.InputError, match=r"no room.*3\.07 MB.*TMPDIR"):
        ks.pca.fit(files / "packed.tif", memory="1MB")


@pytest.mark.parametrize(
    ("line", "texts"),
    [
        ("0::/", {"memory.max": "5000", "memory.stat": "anon 900\nfile 3000\nshmem 100"}),
        (
            "0::/job/step",
            {"job/step/memory.max": "max", "job/memory.max": "4500", "job/memory.stat": "anon 500"},
        ),
        (
            "4:memory:/docker/x",
            {"memory/memory.limit_in_bytes": "4100", "memory/memory.stat": "total_rss 100"},
        ),
    ],
    ids=["Docker", "Slurm", "version 1"],
)
def test_the_default_budget_respects_a_container(tmp_path, monkeypatch, line, texts):
    for name, text in (texts | {"own": f"3:cpu:/\n{line}"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(host, "_CGROUP", tmp_path)
    monkeypatch.setattr(host, "_MEMBERSHIP", tmp_path / "own")
    assert host.spare_bytes() == 2000
    with host.shared(4):
        assert (host.spare_bytes(), host.cores()) == (
            500,
            max(1, len(os.sched_getaffinity(0)) // 4),
        )
    with host.shared(1, 600):
        assert host.spare_bytes() == 300
