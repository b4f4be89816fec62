import pickle
from functools import partial

import numpy as np
import pytest

import kinestack as ks
from tests.learn import talk
from tests.processes import run_python


@pytest.fixture(params=["microphone", "extension"])
def train(request, torch):
    if request.param == "microphone":
        return partial(ks.learn.train_microphone, steps=6, width=3)
    return partial(ks.learn.train_extension, talk.recordings(3), steps=6, width=3)


def flat(model):
    return np.concatenate([tensor.numpy().ravel() for tensor in model.weights.values()])


def test_an_interrupted_training_goes_on_as_if_it_had_not_been(train, card, tmp_path):
    def watch(stage, done, total):
        seen.extend([done] if stage == "training" else [])
        if (stage, done) == ("training", 3) and len(seen) == 3:
            raise KeyboardInterrupt

    seen, train = [], partial(train, device=card, checkpoint=tmp_path / "state.safetensors")
    with pytest.raises(KeyboardInterrupt):
        train(progress=watch)
    resumed, straight = train(progress=watch), train(restart=True)
    assert seen == [1, 2, 3, 4, 5, 6] and "at step 3" in " ".join(resumed.training.notes)
    assert resumed.training.device.startswith(card)
    # A GPU sums gradients in no fixed order.
    tolerance = 0 if card == "cpu" else 1e-2
    np.testing.assert_allclose(resumed.training.losses, straight.training.losses, tolerance)
    np.testing.assert_allclose(flat(resumed), flat(straight), 0, tolerance)
    for options, cause in (({"seed": 1}, "seed was 0, not 1"), ({"steps": 2}, "at step 6")):
        with pytest.raises(ks.InputError, match=cause):
            train(**options)


def test_the_seed_alone_decides_and_no_setting_is_touched(train, torch):
    train = partial(train, steps=2, device="cpu")
    before = torch.get_rng_state()
    first, other = train(), train(seed=1)
    assert torch.equal(torch.get_rng_state(), before) and torch.get_num_threads() == 1
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad():
            again = train()
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_allclose(flat(again), flat(first), atol=1e-6)
    assert np.abs(flat(other) - flat(first)).max() > 0.1


def test_training_lowers_the_error(microphone, extension, torch):
    start = ks.learn.train_microphone(steps=1, width=4, device="cpu").training
    scores = microphone.training.scores
    assert scores["network"] < 0.95 * min(start.scores["network"], scores["gradients"])
    assert extension.training.scores["network"] < 0.7 * extension.training.scores["mean"]


def test_a_step_stays_on_its_device_and_never_waits_for_it(microphone, extension, torch):
    """Tensors on "meta" have no values to wait for, and refuse to mix with the host's."""
    from kinestack.learn import extension as extending
    from kinestack.learn import microphone as hearing
    from kinestack.learn.random_tensors import RandomTensors

    random, speech = (
        RandomTensors(torch.device("meta"), 0),
        torch.empty(99, 257, device="meta").half(),
    )
    listener, extender = (model.network("meta") for model in (microphone, extension))
    extender.lstm.forward = lambda levels: [levels[..., :24]]  # On "meta" it takes many seconds.
    losses = hearing.loss(listener, random), extending.loss(extender, speech, 960, 8000, random)
    assert [loss.device.type for loss in losses] == ["meta", "meta"]


def test_weights_are_plain_safetensors_that_come_back_whole(microphone, extension, tmp_path):
    from safetensors.numpy import load_file

    for model in (microphone, extension):
        model.save(path := tmp_path / f"{model.name}.safetensors")
        assert set(load_file(path)) == {*model.weights, "losses"}
        loaded = type(model).load(path)
        assert all(loaded.weights[name].equal(tensor) for name, tensor in model.weights.items())
        np.testing.assert_equal(loaded.training.contents(), model.training.contents())
        with pytest.raises(ks.InputError, match="exists"):
            model.save(path)
    with pytest.raises(ks.InputError, match="holds extension weights, not microphone weights"):
        ks.learn.Microphone.load(path)


def test_other_files_are_refused_unopened(microphone, torch, tmp_path):
    from safetensors.torch import save_file

    torch.save(microphone.weights, tmp_path / "saved")
    (tmp_path / "pickled").write_bytes(pickle.dumps(microphone.weights))
    save_file(microphone.weights, tmp_path / "foreign")
    microphone.save(tmp_path / "whole")
    (tmp_path / "cut").write_bytes((tmp_path / "whole").read_bytes()[:-9])
    whole = (tmp_path / "whole").read_bytes()
    (tmp_path / "flipped").write_bytes(whole[:-4] + bytes([whole[-4] ^ 1]) + whole[-3:])
    (tmp_path / "edited").write_bytes(whole.replace(b"simulated", b"Simulated"))
    for name, weight in (("odd", torch.ones(3)), ("nan", torch.full((4, 2, 5, 5), torch.nan))):
        changed = microphone.weights | {"first.weight": weight}
        ks.learn.Microphone(changed, microphone.training).save(tmp_path / name)
    causes = {"saved": "pickled", "pickled": "pickled", "foreign": "another program"}
    causes |= {"cut": "damaged", "odd": "damaged", "nan": "NaN", "absent": "not a file"}
    causes |= {"flipped": "checksum", "edited": "checksum"}
    for name, cause in causes.items():
        with pytest.raises(ks.InputError, match=cause):
            ks.learn.Microphone.load(tmp_path / name)
    with pytest.raises(ks.InputError, match="never loaded"):
        ks.learn.train_microphone(checkpoint=tmp_path / "saved")


@pytest.mark.parametrize("options", [{"steps": 0}, {"width": 2.5}, {"seed": -1}, {"device": "tpu"}])
def test_a_bad_option_is_named(train, options):
    with pytest.raises(ks.InputError, match=f"{next(iter(options))} is"):
        train(**options)


def test_without_the_extra_results_open_and_the_remedy_is_given(tmp_path):
    code = f"""if True:
        import pydoc, sys, numpy as np
        sys.modules["torch"] = None
        import kinestack as ks
        from kinestack.cli import main
        assert "Training" in pydoc.render_doc(ks.learn)
        ks.learn.Training("microphone", np.ones(3), {{}}, 1.0).save({str(tmp_path / "r.h5")!r})
        assert ks.load({str(tmp_path / "r.h5")!r}).network == "microphone"
        sys.stderr = sys.stdout
        print(main(["train", "microphone", "-o", {str(tmp_path / "out")!r}]))
    """
    assert run_python(code).endswith('pip install ".[learn]"\n2')
    assert not (tmp_path / "out").exists()
