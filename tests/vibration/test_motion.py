"""Large motion, a moving camera, changing light, thin strings and a rolling shutter."""

import numpy as np
import pytest

import kinestack as ks
from kinestack import backend
from tests.vibration.filming import hand, layers, speckled, tone

analyze = ks.vibration.analyze


def unflagged(result):
    return [mode for mode in result.modes if not mode.flags]


def pluck(pull, frames=120):
    """Pulled aside over 20 frames, and let go at a fifth of the frame rate."""
    steps = np.arange(frames)
    turns = 2 * np.pi * 0.2 * (steps - 30).clip(min=0)
    return pull * (steps / 20).clip(max=1) * np.exp(-0.04 * turns) * np.cos(turns)


@pytest.mark.parametrize(("pull", "turn"), [(3, 0.0), (18, 0.4), (-11, 1.6)])
def test_a_pluck_is_followed_without_a_slip(device, pull, turn):
    path = np.outer(pluck(pull), [np.cos(turn), np.sin(turn)])
    result = analyze(layers(speckled((72, 88)), path), 30, device=device)
    np.testing.assert_allclose(result.displacement, path, atol=0.1)
    assert result.modes[0].frequency == pytest.approx(6, rel=0.02)


def test_an_object_that_swings_far_before_a_still_background_keeps_its_shape():
    cover = np.zeros((96, 128))
    cover[24:72, 40:88] = 1
    motion = 9 * tone(31, 128)
    frames = layers(speckled(cover.shape), np.zeros((128, 2)), cover, np.outer(motion, [1, 0]))
    mode = analyze(frames, 250).modes[0]
    assert mode.frequency == pytest.approx(31, abs=0.1)
    np.testing.assert_allclose(np.abs(mode.shape[32:64, 48:80]), 9, rtol=0.05)
    assert np.abs(mode.shape[:, :16]).max() < 0.1


def test_frames_in_which_the_object_is_hidden_are_nan_and_it_is_found_again():
    path = np.outer(pluck(8), [1, 0])
    frames = layers(speckled((64, 80)), path)
    frames[40:60] = layers(speckled((64, 80), seed=9), np.zeros((20, 2)))
    with pytest.warns(ks.RecordingWarning, match="lost in frames 40 to 59"):
        result = analyze(frames, 30)
    path[40:60] = np.nan
    np.testing.assert_allclose(result.displacement, path, atol=0.1)
    assert all("tracking" in mode.flags for mode in result.modes)


def held_by_hand(sway, rows=np.s_[20:48], seed=0):
    cover = np.zeros((96, 96))
    cover[rows] = 1
    own = np.outer(0.06 * tone(4.3, 400, 60), [0, 1])
    return layers(speckled(cover.shape), sway * hand(400, seed), cover, own)


@pytest.mark.parametrize("sway", [0.15, 1.5])
def test_a_hand_held_camera_is_taken_out(device, sway):
    result = analyze(held_by_hand(sway), 60, device=device)
    (mode,) = unflagged(result)
    assert mode.frequency == pytest.approx(4.3, abs=0.05)
    assert np.abs(mode.shape[32:40, 16:80]).mean() == pytest.approx(0.06, rel=0.2)
    assert np.abs(result.displacement).max() < 0.1
    assert "camera's motion" in " ".join(result.notes)


def test_neither_of_two_parts_that_swing_against_each_other_is_the_background():
    cover = np.zeros((64, 96))
    cover[:, :40] = 1
    swing = np.outer(0.1 * tone(21, 400, 60), [1, 0])
    frames = layers(speckled(cover.shape), hand(400, 1) + swing, cover, -2 * swing)
    result = analyze(frames, 60)
    (mode,) = unflagged(result)
    left, right = (mode.shape[8:56, part].mean() for part in (np.s_[8:32], np.s_[48:88]))
    assert (abs(left), left / right) == pytest.approx((0.1, -1), rel=0.15)
    assert "camera's motion" in " ".join(result.notes)


def test_a_static_region_outside_the_analysed_one_gives_the_cameras_motion():
    frames, still, part = held_by_hand(1.0, np.s_[8:64]), np.s_[70:, 8:88], np.s_[16:56, 8:88]
    (mode,) = unflagged(analyze(frames, 60, region=part, static=still))
    assert (mode.frequency, mode.amplitude) == pytest.approx((4.3, 0.06), rel=0.1)
    own = ks.vibration.displacement(frames, part, static=still)[:, 1]
    assert np.std(own - 0.06 * tone(4.3, 400, 60)) < 0.015
    with pytest.raises(ks.InputError, match="in the static region, too many levels"):
        analyze(frames, 60, static=np.s_[:4, :])


def test_a_hands_tremor_is_flagged_where_nothing_tells_it_from_the_object():
    path = hand(900, 1)
    with pytest.warns(ks.RecordingWarning, match="static="):
        result = analyze(layers(speckled((48, 48)), path), 60)
    assert result.modes and all("camera" in mode.flags for mode in result.modes)
    np.testing.assert_allclose(result.displacement, path, atol=0.05)


def test_a_tremor_is_flagged_on_a_cable_against_the_sky_and_its_own_line_is_not():
    down = hand(900, 1)[:, 1] + 0.3 * tone(2.3, 900, 60)
    light = 190 - 150 * np.exp(-(((np.arange(48) - 24 - down[:, None]) / 2.5) ** 2))
    frames = light[..., None] + np.random.default_rng(0).normal(0, 1, (900, 48, 32))
    with pytest.warns(ks.RecordingWarning, match="static="):
        result = analyze(frames.round().astype(np.uint8), 60)
    assert [mode.frequency for mode in unflagged(result)] == pytest.approx([2.3], abs=0.03)


def test_a_vibrating_tripod_is_told_from_the_object():
    cover = np.zeros((96, 96))
    cover[32:64, 32:64] = 1
    tripod, own = np.outer(0.2 * tone(23), [1, 0.3]), np.outer(0.08 * tone(71), [0, 1])
    (mode,) = unflagged(analyze(layers(speckled(cover.shape), tripod, cover, own), 250))
    assert mode.frequency == pytest.approx(71, abs=0.1)


def lit(kind, frames):
    rows, columns = np.indices(frames.shape[1:])
    flicker = tone(83, len(frames))[:, None, None]
    if kind == "lamp":
        return frames * (1 + 0.05 * flicker / (1 + np.exp((45 - columns - rows / 2) / 2)))
    if kind == "gain":
        return frames * np.linspace(1.15, 0.85, len(frames))[:, None, None]
    spot = np.exp(-((rows - 21) ** 2 + (columns - 50) ** 2) / 8)
    if kind == "stuck":
        return np.where(spot == 1, 60000, frames)
    return frames + {"led": 120, "faint led": 25}[kind] * (flicker > 0) * spot


@pytest.mark.parametrize("kind", ["lamp", "gain", "stuck", "led", "faint led"])
@pytest.mark.parametrize("amplitude", [0.02, 0.3])
def test_light_is_not_read_as_motion(kind, amplitude):
    note = tone(31, 400)
    frames = lit(kind, layers(speckled((64, 80)), np.outer(amplitude * note, [1, 0])))
    frames = np.rint(frames).astype(np.uint16)
    (mode,) = unflagged(result := analyze(frames, 250, screen=False))
    assert result.modes[0] is mode
    assert (mode.frequency, mode.amplitude) == pytest.approx((31, amplitude), rel=0.07)
    sound = ks.vibration.recover_sound(frames, 250, screen=False)
    assert np.corrcoef(sound.signal, note)[0, 1] > 0.95


@pytest.mark.parametrize("slope", [0.18, -0.5])
def test_a_string_thinner_than_a_pixel_moves_across_its_length(slope):
    # Nine samples to a pixel, and no lens to smooth them.
    rows, columns = (np.indices((64 * 3, 96 * 3)) - 1) / 3
    across = (rows - 32 - slope * (columns - 48)) / np.hypot(1, slope)
    fine = np.array([np.exp(-(((across - q) / 0.3) ** 2)) for q in 0.1 * tone(31, 64)])
    light = 60 + 300 * fine.reshape(64, 64, 3, 96, 3).mean(axis=(2, 4))
    frames = np.rint(light + np.random.default_rng(0).normal(0, 1, light.shape)).astype(np.uint8)
    mode = analyze(frames, 250).modes[0]
    assert mode.direction == pytest.approx(90 + np.degrees(np.arctan(slope)), abs=6)
    assert mode.amplitude == pytest.approx(0.1, rel=0.2)


def test_a_line_delay_takes_the_shutters_turn_out_of_a_shape(device):
    delay = 0.9 / 96
    motion = 0.1 * np.sin(2 * np.pi * 0.31 * delay * np.arange(round(100 / delay)))
    frames = ks.simulate.moving_texture(motion, (96, 40), line_delay=delay)

    def turn(**options):
        shape = backend.to_host(analyze(frames, 100, device=device, **options).modes[0].shape)
        return np.angle(shape[80:88].mean() / shape[8:16].mean())

    assert turn() == pytest.approx(2 * np.pi * 0.31 * 72 * delay, rel=0.1)
    assert abs(turn(line_delay=delay / 100)) < 0.03
    with pytest.raises(ks.InputError, match="allow at most"):
        turn(line_delay=16)
