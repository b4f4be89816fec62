import numpy as np
import pytest

from kinestack import backend, execution
from tests import stacks

STACK = stacks.lively((37, 20, 30))


class Change(execution.FrameStep):
    stage, frame_bytes, result_bytes = "change", 4800, 2400

    def __init__(self, overlap, most=99):
        self.overlap, self.most = overlap, most

    def __call__(self, frames, work):
        if len(frames) > self.most:
            raise MemoryError
        return frames[self.overlap :].astype(np.float32) - frames[: len(frames) - self.overlap]


def run(stack, step, device, memory=None):
    with execution.running(device, memory, None, stack) as context:
        batches = list(execution.map_frames(execution.Source(context, stack), step))
    assert [k for span, _ in batches for k in span] == list(range(37 - step.overlap))
    return np.concatenate([backend.to_host(result) for _, result in batches])


@pytest.mark.parametrize("overlap", [0, 1, 3])
@pytest.mark.parametrize("memory", [None, "60kB", "200kB"])
@pytest.mark.parametrize("kind", ["array", "strided", "file"])
def test_batches_cover_the_frames_in_order(device, xp, tmp_path, kind, memory, overlap):
    np.save(tmp_path / "s.npy", STACK.astype(np.int16))
    inputs = {"array": xp.asarray(STACK), "strided": np.asfortranarray(STACK)}
    found = run(inputs.get(kind, tmp_path / "s.npy"), Change(overlap), device, memory)
    np.testing.assert_array_equal(found, STACK[overlap:].astype(float) - STACK[: 37 - overlap])


def test_running_out_of_memory_halves_the_batch(device):
    np.testing.assert_array_equal(
        run(STACK, Change(1, 5), device), np.diff(STACK.astype(int), axis=0)
    )
    with pytest.raises(MemoryError):
        run(STACK, Change(1, 1), device)
