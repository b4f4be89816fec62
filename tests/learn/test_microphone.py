import numpy as np
import pytest

import kinestack as ks
from kinestack import backend
from kinestack.learn.products import Head, Products
from kinestack.vibration import recover_sound
from kinestack.vibration.cells import CellGrid
from tests.vibration.filming import film, tone

NOTE = tone(310, 400, 2000)


def likeness(a, b):
    return np.corrcoef(a, b)[0, 1]


def test_an_unseen_kind_of_texture_gives_its_motion_in_pixels(microphone, card, xp):
    right, down = np.array([0, 0.01, -0.2, 0.3]), np.array([0, 0.02, 0.1, 0])
    frames = xp.asarray(film(right, down, size=(67, 83), noise=0, dtype="float32"))
    moves = microphone.displacement(frames[0], frames[1:], device=card)
    assert isinstance(moves, xp.ndarray) and moves.shape == (3, 8, 10, 2)
    truth = np.stack([right, down], axis=1)[1:]
    errors = np.array(moves.mean(axis=(1, 2)).tolist()) - truth
    assert (np.linalg.norm(errors, axis=1) < 0.2 * np.linalg.norm(truth, axis=1)).all()


def test_the_unit_of_brightness_and_a_flicker_do_not_count(microphone):
    first, later = film(np.array([0, 0.1]), noise=0, dtype="float64")
    plain = microphone.displacement(first, later)
    other = microphone.displacement(1e-6 * first + 5, 1e-6 * later + 5)
    np.testing.assert_allclose(other, plain, atol=1e-4)
    assert np.abs(microphone.displacement(first, 1.05 * first + 3)).max() < 1e-3


def test_the_simulation_moves_as_it_says(torch):
    from kinestack.learn import textures
    from kinestack.learn.random_tensors import RandomTensors

    scene = textures.scenes(RandomTensors(torch.device("cpu"), 5), 40, 1, 0.3, 0.3)
    ratios = []
    for first, (later,), (shift,) in zip(*(part.numpy() for part in scene[:3]), strict=True):
        slopes = np.reshape(np.gradient((first + later) / 2)[::-1], (2, -1)).T
        found = np.linalg.lstsq(slopes, (first - later).ravel())[0]
        ratios.append(found @ shift / 0.3**2)
    assert np.median(ratios) == pytest.approx(1, abs=0.25)


def test_the_kernel_gives_each_patch_its_products(device, xp):
    rng = np.random.default_rng(0)
    frames, templates = rng.integers(0, 256, (3, 61, 90), np.uint8), rng.normal(size=(70, 7, 64))
    region = frames[:, 2:58, 5:85]
    grid, place = CellGrid(range(2, 58), range(5, 85), 1, 4), backend.choose(device)
    found = Products(place, grid, region[0], templates)(xp.asarray(frames))
    changes = (region - region[0].astype(float)).reshape(3, 7, 8, 10, 8)
    exact = np.einsum("tryci,rckyi->tkrc", changes, templates.reshape(7, 10, 7, 8, 8))
    exact = np.pad(exact.reshape(3, 7, 70), ((0, 0), (0, 0), (0, 58)))
    np.testing.assert_allclose(backend.to_host(found), exact, atol=2e-3)


def test_the_kernel_of_the_head_agrees_with_the_network(device, xp, torch):
    from kinestack.learn.patches import Network

    rng, network = np.random.default_rng(0), Network(2).double().requires_grad_(False)
    layers = [rng.normal(size=shape) for shape in ((8, 7), (4, 9))]
    for layer, table in zip(network.head, map(torch.tensor, layers), strict=True):
        layer.load_state_dict({"weight": table[:, :-1], "bias": table[:, -1]})
    products = rng.normal(size=(3, 7, 50)) * np.array([1e-3, 1, 100])[:, None, None]
    projection = rng.normal(size=(2, 4, 50))
    found = Head(backend.choose(device), layers, projection, 64)(xp.asarray(products, np.float32))
    motion = network.displacement(torch.tensor(products[:, :6])).numpy()
    exact = np.pad(np.einsum("tip,ikp->tkp", motion, projection), ((0, 0), (0, 0), (0, 14)))
    for ours, theirs in zip(backend.to_host(found), exact, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=3e-4 * np.abs(theirs).max())


def test_a_faint_note_is_heard(microphone, card, xp):
    frames = film(0.01 * NOTE, size=(52, 70))
    sound = recover_sound(xp.asarray(frames), 2000, method=microphone, device=card)
    assert isinstance(sound.signal, xp.ndarray) and sound.notes == ()
    assert (sound.parameters["method"], sound.parameters["region"]) == ("network", ["0:48", "0:64"])
    assert likeness(sound.to_host().signal, NOTE) > 0.95
    on_cpu = recover_sound(frames, 2000, method=microphone, device="cpu")
    assert likeness(sound.to_host().signal, on_cpu.signal) > 0.999


def test_halves_in_opposition_add_and_plain_parts_do_no_harm(microphone):
    frames = film(0.01 * NOTE[:, None, None] * np.where(np.arange(96) < 48, 1, -1), size=(48, 96))
    plain = np.random.default_rng(0).normal(60, 1, frames.shape).round().astype(np.uint8)
    whole = np.concatenate([frames, plain, np.full_like(frames, 255)], axis=1)
    assert abs(likeness(recover_sound(whole, 2000, method=microphone).signal, NOTE)) > 0.95


def test_the_budget_and_the_type_change_nothing(microphone):
    frames = film(0.01 * NOTE, size=(32, 32))
    plain = recover_sound(frames, 2000, method=microphone)
    small = recover_sound(frames * np.uint16(200), 2000, method=microphone, memory="1MB")
    np.testing.assert_allclose(small.raw, plain.raw, atol=1e-3)


def test_silence_is_called_noise_even_on_stripes(microphone):
    y, x = np.ogrid[:40, :40]
    stripes = 100 + 40 * np.sin(0.5 * (x + 0.4 * y))
    stripes = np.random.default_rng(0).normal(stripes, size=(600, 40, 40)).astype(np.uint8)
    for frames in (stripes, film(np.zeros(600), size=(40, 40))):
        assert "mostly noise" in recover_sound(frames, 2000, method=microphone).notes[0]


def test_what_it_cannot_follow_is_refused(microphone):
    still, drift = film(np.zeros(100), size=(32, 32)), np.linspace(0, 1, 100)
    cases = {
        "moved further": film(5 * drift, size=(32, 32)),
        "frame 40 is blank": still * (np.arange(100) != 40)[:, None, None],
        "frame 0 is blank": np.zeros_like(still),
        "no texture": np.random.default_rng(0).normal(size=(100, 48, 48)),
        "NaN": np.where(drift[:, None, None] > 0.5, np.nan, still),
        "nothing moves": still[:1].repeat(100, axis=0),
    }
    for cause, frames in cases.items():
        with pytest.raises(ks.InputError, match=cause):
            # The screening would fill in or leave out the blank frames.
            screen = cause not in ("frame 40 is blank", "NaN")
            recover_sound(frames, 2000, method=microphone, screen=screen)
    with pytest.raises(ks.InputError, match="no line_delay"):
        recover_sound(still, 60, method=microphone, line_delay=4e-4)
    with pytest.raises(ks.InputError, match="same size"):
        microphone.displacement(still[0], still[1, :16])
    far = recover_sound(film(1.2 * drift, size=(32, 32)), 2000, method=microphone)
    assert "almost too far" in far.notes[0]


def test_a_build_without_cuda_is_named_and_never_passed_off(
    microphone, stand_in, torch, monkeypatch
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    frames = film(0.02 * NOTE, size=(32, 32))
    with pytest.raises(ks.DeviceError, match=r"PyTorch .* cannot use the GPU"):
        recover_sound(frames, 2000, method=microphone, device="cuda")
    with pytest.raises(ks.DeviceError, match="cannot run on cuda"):
        ks.learn.train_microphone(device="cuda")
    # All around the network still runs on the GPU.
    with pytest.warns(RuntimeWarning, match="network on the CPU"):
        sound = recover_sound(stand_in.xp.asarray(frames), 2000, method=microphone)
    assert likeness(sound.to_host().signal, NOTE) > 0.95
