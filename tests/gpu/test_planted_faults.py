"""Each check fails on a fault of the kind that it is there to find."""

import inspect
import linecache

import numpy as np
import pytest

import kinestack as ks
from kinestack import backend
from kinestack.execution import Source, running
from kinestack.pca.moments import FrameSums, frame_means
from kinestack_kernels import activity_sums, histories, tiles
from kinestack_kernels.compiler import atomic_add, kernel, lane, lanes, registers, unroll
from kinestack_kernels.compiler.blocks import WARP, WARPS, barrier, shared, shuffle, thread_index
from kinestack_kernels.indices import divided
from tests.gpu import cases, tools

WIDTH = 64
TOO_MANY = 300


@kernel
def chained_comparison(row, values, out):
    for x in range(lane.x, out.shape[1], lanes.x):
        out[row, x] = np.float32(0 < values[row, x] < 1)


@kernel
def keyword_as_name(row, values, out):
    for x in range(lane.x, out.shape[1], lanes.x):
        switch = values[row, x]
        out[row, x] = switch


@kernel
def hidden_float64(row, values, out):
    for x in range(lane.x, out.shape[1], lanes.x):
        out[row, x] = values[row, x] * (x / out.shape[1])


@kernel
def too_many_registers(row, values, out):
    held = registers()
    for k in unroll(range(TOO_MANY)):
        held[k] = values[k, row]
    for step in range(out.shape[1]):
        for k in unroll(range(TOO_MANY)):
            held[k] = held[k] * held[(k + 1) % TOO_MANY] + held[k]
        out[row, step] = held[0]


@kernel
def negative_index(row, values, out):
    for x in range(lane.x, out.shape[1], lanes.x):
        out[row, x] = values[row, x - 1]


@kernel
def running_sum(row, values, out):
    for x in range(lane.x, out.shape[1] - 1, lanes.x):
        out[row, x + 1] = out[row, x] + values[row, x]


@kernel
def unguarded_write(row, values, out):
    out[row, 0] += np.float32(values[row, 0])


@kernel
def shared_between_groups(row, values, out):
    for x in range(lane.x, out.shape[1], lanes.x):
        out[0, x] = values[row, x]


@kernel
def read_while_added_to(row, values, out):
    for x in range(lane.x, out.shape[1], lanes.x):
        out[row, x] = values[row, x]
        atomic_add(out, (row, 0), values[row, x])


@kernel
def overflowing_product(row, values, out):
    for x in range(lane.x, out.shape[1], lanes.x):
        out[row, x] = np.float32(np.int32(values[row, x]) * np.int32(2**24))


@kernel
def byte_arithmetic(row, values, out):
    for x in range(lane.x, out.shape[1], lanes.x):
        twice = values[row, x] + values[row, x]
        out[row, x] = np.float32(twice)


@kernel
def doubled(row, values, out):
    for x in range(lane.x, out.shape[1], lanes.x):
        out[row, x] = np.float32(2) * values[row, x]


@doubled.gpu_twin(when=lambda *_: True)
def wrong_twin(row, values, out):
    for x in range(lane.x, out.shape[1], lanes.x):
        out[row, x] = np.float32(2.001) * values[row, x]


@kernel
def reverse_twice(group, values, out):
    held = shared(np.float32, WARPS, WARP)
    warp, seat = divided(thread_index(), WARP)
    held[warp, seat] = values[group, warp, seat]
    barrier()  # Written.
    value = held[WARPS - 1 - warp, seat]
    value = shuffle(value, WARP - 1 - seat)
    barrier()  # Read.
    held[warp, seat] = values[group, WARPS - 1 - warp, seat]
    barrier()  # Rewritten.
    out[group, warp, seat] = value + held[WARPS - 1 - warp, seat]


def planted(function, right, wrong):
    """Return a copy of a function or kernel of the engine, with one fault put into its source."""
    function = getattr(function, "function", function)
    text, name = inspect.getsource(function), f"<planted {wrong}>"
    assert text.count(right) == 1
    text, names = text.replace(right, wrong), function.__globals__.copy()
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    exec(compile(text, name, "exec"), names)
    return names[function.__name__]


def run(faulty, dtype=np.float32, groups=2):
    device = backend.choose("cuda")
    values = device.put(np.full((TOO_MANY, WIDTH), 200, dtype))
    device.launch(faulty, groups, WIDTH, values, device.put(np.zeros((2, WIDTH), np.float32)))


class TestCompiling:
    def test_what_the_transpiler_rejects(self, stand_in):
        with pytest.raises(NotImplementedError, match="Comparison of 3"):
            run(chained_comparison)

    @pytest.mark.parametrize(
        ("faulty", "message"),
        [
            (keyword_as_name, "NVRTC rejects"),
            (hidden_float64, "takes no float64"),
            (too_many_registers, "spills"),
        ],
    )
    def test_what_nvrtc_shows(self, stand_in, faulty, message):
        with pytest.raises(AssertionError, match=message):
            run(faulty)

    def test_what_fails_only_with_64_bit_indices(self, stand_in):
        from kinestack_kernels.compiler import cuda
        from tests.gpu import nvrtc

        array = np.dtype(np.float32), 2, True, True
        code = cuda.translate(doubled, (), (array, array), True).replace(
            "> out) {", '> out) { static_assert(sizeof(decltype(out)::index_t) == 4, "planted");'
        )
        with pytest.raises(nvrtc.CompileError, match=r"(?s)for sm_90.*planted"):
            nvrtc.check("doubled", code)


class TestRunningOnTheHost:
    @pytest.mark.parametrize(
        ("faulty", "message"),
        [
            (negative_index, "index -1 is outside axis 1"),
            (running_sum, "race: a thread reads element 1 of argument 1, which another writes"),
            (unguarded_write, "race: a thread writes element 0 .* which another writes"),
            (shared_between_groups, r"race.*\(block 1, thread 0\)"),
            (read_while_added_to, "race: a thread adds to element 0"),
            (overflowing_product, "a product overflows"),
        ],
    )
    def test_what_any_launch_shows(self, stand_in, faulty, message):
        with pytest.raises(AssertionError, match=message):
            run(faulty)

    def test_a_plain_sum_in_place_of_an_atomic_one(self, stand_in, xp):
        def count(steps):
            counts = xp.zeros((2, 2), np.int32)
            backend.choose("cuda").launch(steps, 3, 9, xp.ones((3, 9), np.uint8), counts)
            return counts.get().tolist()

        assert count(histories.count_steps) == [[0, 0], [0, 24]]
        atomic = "atomic_add(counts, (level, np.int32(history[point, time + 1])), np.int32(1))"
        plain = "counts[level, np.int32(history[point, time + 1])] += np.int32(1)"
        with pytest.raises(AssertionError, match="count_steps: a race"):
            count(planted(histories.count_steps, atomic, plain))

    def test_a_race_through_two_views_of_one_array(self, stand_in, xp):
        array = xp.zeros(WIDTH + 1, np.float32)
        with pytest.raises(AssertionError, match="race"):
            backend.choose("cuda").launch(doubled, 1, WIDTH, array[None, 1:], array[None, :-1])

    def test_an_empty_grid(self, stand_in, monkeypatch):
        from kinestack_kernels.compiler import cuda

        run(negative_index, groups=0)
        assert not stand_in.launches
        monkeypatch.setattr(cuda, "_grid", lambda groups, width: ((0, 1), (WIDTH,)))
        with pytest.raises(AssertionError, match="refuses 0 blocks"):
            run(negative_index)

    @pytest.mark.parametrize(
        ("faulty", "dtype", "blamed"),
        [
            (byte_arithmetic, np.uint8, "byte_arithmetic"),
            (doubled, np.float32, "wrong_twin"),
        ],
    )
    def test_what_differs_from_the_cpu(self, stand_in, faulty, dtype, blamed):
        from tests.gpu import shadow

        with shadow.shadowed(), pytest.raises(shadow.Mismatch, match=blamed):
            run(faulty, dtype)


class TestThreadsThatWorkTogether:
    def launched(self, xp, reverse):
        out = xp.empty((2, WARPS, WARP), np.float32)
        values = xp.arange(out.size, dtype=np.float32).reshape(out.shape)
        backend.choose("cuda").launch(reverse, 2, WARPS, values, out)
        return values.get(), out.get()

    def test_barriers_shuffles_and_shared_memory_are_played(self, gpu, xp):
        values, out = self.launched(xp, reverse_twice)
        np.testing.assert_array_equal(out, values[:, ::-1, ::-1] + values)

    @pytest.mark.parametrize(
        ("right", "wrong", "message"),
        [
            ("barrier()  # Written.", "pass", "read before it is written"),
            ("barrier()  # Read.", "pass", "a barrier is missing"),
            ("barrier()  # Rewritten.", "pass", "a barrier is missing"),
            ("barrier()  # Read.", "if warp > 0: barrier()", "not all threads reach a barrier"),
            (
                "value = shuffle(",
                "if seat > 0: value = shuffle(",
                "not all threads reach a shuffle",
            ),
            ("shared(np.float32, WARPS, WARP)", "shared(np.float32, WARPS, 31)", "outside axis 1"),
        ],
    )
    def test_a_fault(self, stand_in, xp, right, wrong, message):
        with pytest.raises(AssertionError, match=message):
            self.launched(xp, planted(reverse_twice, right, wrong))

    def test_the_barrier_of_the_sort(self, stand_in, monkeypatch):
        unguarded = planted(activity_sums.sum_and_sort, "barrier()", "pass")
        monkeypatch.setattr(activity_sums, "sum_and_sort", unguarded)
        with pytest.raises(AssertionError, match="barrier"):
            ks.speckle.describe(cases.speckle(np.uint8, (200, 3, 3)), device="cuda")


class TestArraysAbove2GiB:
    FRAMES, PIXELS = 18, 2**28
    """The last frames lie beyond the reach of signed and of unsigned 32-bit offsets."""

    @pytest.fixture
    def round_trip(self, stand_in, xp, tmp_path):
        """Scatter a tile over a sparse map, and gather it again."""
        from tests.gpu.standin.array import allocate

        stand_in.memory_limit = 2**33
        sparse = np.memmap(tmp_path / "sparse", np.uint8, "w+", shape=(self.FRAMES, self.PIXELS))
        (tmp_path / "sparse").unlink()
        frames, device = allocate(stand_in, np.asarray(sparse)), backend.choose("cuda")
        places = np.int32([np.arange(WIDTH), np.linspace(99, self.PIXELS - 1, WIDTH)])
        tile = np.random.default_rng(0).integers(1, 256, (self.FRAMES, 2, WIDTH), np.uint8)

        def run():
            there, back = xp.asarray(places), xp.empty(tile.shape, np.uint8)
            device.launch(tiles.scatter, 2, WIDTH, xp.asarray(tile), there, 0, frames)
            device.launch(tiles.gather, 2, WIDTH, frames, there, 0, back)
            np.testing.assert_array_equal(sparse[:, places], tile)
            np.testing.assert_array_equal(back.get(), tile)

        return run

    def test_the_wide_build_is_right(self, round_trip):
        round_trip()

    def test_a_32_bit_offset(self, round_trip, monkeypatch):
        from kinestack_kernels.compiler import cuda

        narrow = cuda._PRELUDE.replace("using type = long long;", "using type = int;")
        assert narrow != cuda._PRELUDE
        monkeypatch.setattr(cuda, "_PRELUDE", narrow)
        monkeypatch.setattr(cuda, "translate", cuda.translate.__wrapped__)
        with pytest.raises(AssertionError, match="overflows its integer type"):
            round_trip()

    def test_the_narrow_build(self, round_trip, xp, monkeypatch):
        monkeypatch.setattr(xp.ndarray, "_index_32_bits", True)
        with pytest.raises(AssertionError, match="too large for 32 bits"):
            round_trip()


class TestTheLibraries:
    def assert_exact(self, shape):
        # The products of black pixels, each 128 below the level that is taken off, are the largest.
        stack = np.zeros(shape, np.uint8)
        stack[:, -1] = np.random.default_rng(0).integers(0, 256, shape[::2])
        expected = np.cov(stack.reshape(len(stack), -1))
        np.testing.assert_allclose(ks.pca.covariance(stack, device="cuda"), expected, rtol=1e-9)

    def test_chunks_that_overflow_int32(self, stand_in, monkeypatch):
        self.assert_exact((3, 520, 512))
        monkeypatch.setattr("kinestack.backend.cuda._CHUNK_LANES", 2**18)
        with pytest.raises(AssertionError, match="Not equal"):
            self.assert_exact((3, 520, 512))

    def test_swapped_transposes(self, stand_in, monkeypatch):
        from kinestack.backend import cuda_libraries

        self.assert_exact((7, 9, 64))
        right = "cublas.CUBLAS_OP_T, cublas.CUBLAS_OP_N"
        swapped = planted(cuda_libraries.products, right, "cublas.CUBLAS_OP_N, cublas.CUBLAS_OP_T")
        monkeypatch.setattr(cuda_libraries, "products", swapped)
        with pytest.raises(AssertionError, match="leave their array"):
            self.assert_exact((7, 9, 64))

    def test_a_plan_that_two_streams_share(self, stand_in, xp, monkeypatch):
        from kinestack.backend import cuda_libraries

        def transform_on_two_streams():
            for _ in range(2):
                with xp.cuda.Stream(non_blocking=True):
                    cuda_libraries.transform(xp.ones((4, 4), np.complex64), forward=True)

        transform_on_two_streams()
        shared = planted(cuda_libraries._plan, "cupy.cuda.get_current_stream(), ", "")
        monkeypatch.setattr(cuda_libraries, "_plan", shared)
        with pytest.raises(AssertionError, match="not ordered after transform"):
            transform_on_two_streams()


class TestTheStandIn:
    @pytest.mark.parametrize(
        ("step", "message"),
        [
            (lambda rows: np.asarray(rows).sum(axis=1), "implicit conversion"),
            (lambda rows: rows @ np.ones(rows.shape[1]), "unsupported type"),
            (lambda rows: rows.sum(axis=1, initial=0), "unexpected keyword"),
        ],
    )
    def test_a_step_that_only_numpy_accepts(self, stand_in, monkeypatch, step, message):
        def add(self, tile, total):
            total += step(tile.real_pixels(tile.values))

        def means(device):
            with running(device, None, None) as context:
                return frame_means(Source(context, cases.speckle(np.float32)), None)

        monkeypatch.setattr(FrameSums, "add", add)
        assert np.isfinite(means("cpu")).all()
        with pytest.raises(TypeError, match=message):
            means("cuda")


class TestTheOrderOfStreams:
    @pytest.fixture
    def events_do_not_wait(self, stand_in, monkeypatch):
        from tests.gpu.standin import streams

        monkeypatch.setattr(streams.Event, "synchronize", lambda self: None)

    def test_a_pinned_buffer_that_is_reused_too_soon(self, stand_in, events_do_not_wait):
        with pytest.raises(AssertionError, match="pinned buffer was"):
            ks.pca.covariance(cases.speckle(np.uint8, (20, 64, 64)), device="cuda", memory="200kB")
        stand_in.timeline.transfers.clear()

    def test_a_download_that_is_read_before_it_was_awaited(self, stand_in, xp, events_do_not_wait):
        assert np.isnan(backend.to_host(xp.ones(2**21))).all()
        stand_in.timeline.transfers.clear()

    def test_a_kept_table_that_was_not_awaited(self, stand_in, xp, monkeypatch):
        def use_on_two_streams(table):
            for _ in range(2):
                with xp.cuda.Stream(non_blocking=True):
                    device.keep(table).sum()

        device, tables = backend.choose("cuda"), [np.ones(4), np.ones(4)]
        use_on_two_streams(tables[0])
        monkeypatch.setattr(type(device), "synchronize", lambda self: None)
        with pytest.raises(AssertionError, match=r"sum on .* is not ordered after an upload"):
            use_on_two_streams(tables[1])


@pytest.mark.parametrize(
    ("ci", "outcome"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)]
)
def test_missing_tools_skip_except_in_ci(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(tools, "missing", tools.missing.__wrapped__)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception), match="not on PATH") as stop:
        tools.require()
    assert stop.type is outcome
