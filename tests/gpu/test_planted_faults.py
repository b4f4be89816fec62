"""Each check fails on a fault of the kind that it is there to find."""

import numpy as np
import pytest

import kinestack as ks
from kinestack import backend
from kinestack.execution import Source, running
from kinestack.pca.moments import FrameSums, frame_means
from kinestack_kernels.compiler import kernel, lane, lanes, registers, unroll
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
        [(negative_index, "index -1 is outside axis 1"), (running_sum, "order of the threads")],
    )
    def test_what_any_launch_shows(self, stand_in, faulty, message):
        with pytest.raises(AssertionError, match=message):
            run(faulty)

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
            (unguarded_write, np.float32, "unguarded_write"),
            (byte_arithmetic, np.uint8, "byte_arithmetic"),
            (doubled, np.float32, "wrong_twin"),
        ],
    )
    def test_what_differs_from_the_cpu(self, stand_in, faulty, dtype, blamed):
        from tests.gpu import shadow

        with shadow.shadowed(), pytest.raises(shadow.Mismatch, match=blamed):
            run(faulty, dtype)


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
