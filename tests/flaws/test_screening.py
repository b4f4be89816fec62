"""The screening finds planted flaws exactly, and leaves real events alone."""

import functools
import warnings

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage, signal

import kinestack as ks
from kinestack import backend
from kinestack.execution import Source, map_frames, running
from kinestack.quality.corrections import _Sum
from kinestack.quality.screening import FLOW, PAIRS, SPECKLE, VIBRATION, screened, screened_pass


def texture(motion, size=(64, 80), **options):
    return ks.simulate.moving_texture(motion, size, noise=0, device="cpu", **options).astype("f")


@functools.cache
def scene(name):
    """The light of each kind of scene, and how its analyses treat flaws."""
    if name == "speckle":
        return ks.simulate.drying_coin((90, 80, 96), device="cpu").stack.astype("f"), SPECKLE
    if name == "vibration":
        return texture(0.05 * np.sin(2 * np.pi * 0.17 * np.arange(160))), VIBRATION
    return texture(0.7 * np.arange(-20, 20), blur=1.3), FLOW


SCENES = ["speckle", "vibration", "flow"]


def screen(stack, treatment, device="cpu", memory=None, mask=None, **options):
    """Returns the flaws, the frames and the time axis that an analysis would get."""
    with running(device, memory, None, stack) as context:
        source = screened(Source(context, stack, **options), treatment, True, mask)
        frames = np.array(backend.to_host(source.read(0, source.frame_count)))
        return source.flaws, frames, source.time_axis


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", SCENES)
def test_planted_flaws_are_found_exactly(name, seed):
    light, treatment = scene(name)
    options = {"stuck": 3, "stamp": True, "black": 1, "torn": 1, "repeated": 3}
    film = ks.simulate.camera(light, bits=16, black_level=200, seed=seed, **options)
    flaws, frames, axis = screen(film.frames, treatment)
    assert flaws.blank.tolist() == film.black.tolist()
    assert flaws.torn.tolist() == film.torn.tolist()
    assert flaws.repeated.tolist() == film.repeated.tolist()
    found = np.concatenate([flaws.stuck, flaws.stamped]).tolist()
    assert sorted(found) == np.argwhere(film.bad_pixels).tolist()
    assert axis.ticks.tolist() == film.shown[flaws.frames].tolist()
    sound = ~film.bad_pixels
    assert np.array_equal(frames[:, sound], film.frames[flaws.frames][:, sound])
    assert len(flaws.notes) == 5


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("options", [{}, {"electrons": 3}, {"brightness": 0.1}, {"brightness": 2}])
@pytest.mark.parametrize("name", SCENES)
def test_a_sound_recording_is_left_as_it_is(name, options, seed):
    light, treatment = scene(name)
    film = ks.simulate.camera(light, drift=-0.3, seed=seed, **options)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert screen(film.frames, treatment)[0] is None


@pytest.mark.parametrize("memory", [None, "700kB"])
@pytest.mark.parametrize("flaws", [{"stuck": 4, "bits": 12}, {"lost": 0.03}, {"mosaic": True}])
def test_neither_device_nor_budget_changes_the_repair(device, xp, flaws, memory):
    film = ks.simulate.camera(scene("flow")[0], black=1, repeated=2, **flaws)
    expected, frames, _ = screen(film.frames, FLOW)
    for given in (film.frames, xp.asarray(film.frames)):
        found, again, _ = screen(given, FLOW, device, memory)
        assert found.frames.tolist() == expected.frames.tolist()
        np.testing.assert_allclose(again, frames, rtol=1e-5)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("share", [0.02, 0.2])
@pytest.mark.parametrize("flaw", ["repeated", "inserted"])
@pytest.mark.parametrize("name", SCENES)
def test_the_pictures_tell_a_stall_from_extra_frames(name, flaw, share, seed):
    light, treatment = scene(name)
    film = ks.simulate.camera(light, seed=seed, **{flaw: round(share * len(light))})
    flaws, _, axis = screen(film.frames, treatment, fps=50)
    assert axis.ticks.tolist() == film.shown[flaws.frames].tolist()
    assert axis.fps == 50


@pytest.mark.parametrize("fps", [None, 30])
def test_a_video_above_its_cameras_rate_keeps_its_length(tmp_path, fps):
    import av

    frames = ks.simulate.camera(scene("flow")[0]).frames[np.arange(50) * 4 // 5]
    with av.open(tmp_path / "a.mp4", "w") as file:
        stream = file.add_stream("libx264", 30, {"crf": "16"})
        stream.codec_context.height, stream.codec_context.width = frames.shape[1:]
        for frame in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        file.mux(stream.encode(None))
    _, kept, axis = screen(tmp_path / "a.mp4", FLOW, fps=fps)
    assert (len(kept), axis.is_even, axis.at_rate(fps).fps) == (40, True, pytest.approx(24))


def test_frames_that_all_come_twice_halve_the_rate():
    frames = ks.simulate.camera(scene("vibration")[0]).frames
    _, kept, axis = screen(frames.repeat(2, axis=0), FLOW, fps=60)
    assert np.array_equal(kept, frames)
    assert (axis.is_even, axis.fps) == (True, 30)


@pytest.mark.parametrize("frame", [0, -1])
def test_a_bad_frame_at_an_end_keeps_the_length_of_a_vibration(frame):
    frames = ks.simulate.camera(scene("vibration")[0]).frames
    frames[frame, 40:] = frames[frame, :24]
    flaws, kept, axis = screen(frames, VIBRATION)
    assert (flaws.torn.tolist(), len(kept), axis.is_even) == ([frame % 160], 160, True)
    assert len(screen(frames, FLOW)[1]) == 159
    assert screen(frames, PAIRS)[0] is None


@pytest.mark.parametrize("dark", [slice(0, 30), slice(40, 47), slice(80, None)])
def test_a_laser_that_is_off_for_a_while_gives_blank_frames(dark):
    light = scene("speckle")[0].copy()
    light[dark] = 0
    frames = ks.simulate.camera(light, black_level=10, read_noise=2).frames
    assert screen(frames, SPECKLE)[0].blank.tolist() == list(range(90))[dark]


@pytest.mark.parametrize("name", SCENES)
def test_a_camera_that_freezes_until_the_end_repeats_its_frame(name):
    light, treatment = scene(name)
    frames = ks.simulate.camera(light).frames
    frames[-15:] = frames[-16]
    assert screen(frames, treatment)[0].repeated.tolist() == list(range(len(frames)))[-15:]


def test_frames_that_a_codec_skips_in_a_calm_scene_are_no_repeats():
    time = np.arange(300)
    sway = 0.1 * np.sin(0.3 * time) * np.sin(0.04 * time) + 0.05 * np.sin(0.61 * time)
    film = ks.simulate.camera(texture(sway, blur=1.3), crf=23)
    assert screen(film.stack(30), VIBRATION)[0] is None


def test_a_tear_shows_in_a_scene_that_is_mostly_plain():
    light = scene("vibration")[0].copy()
    light[:, :, 40:] = 120
    frames = ks.simulate.camera(light).frames
    frames[70, 32:, :40] = np.roll(frames[70, 32:, :40], 17, axis=1)
    assert screen(frames, VIBRATION)[0].torn.tolist() == [70]


def test_a_dead_column_and_a_hot_pixel_are_filled_in():
    light = scene("flow")[0]
    frames = ks.simulate.camera(light, bits=12).frames
    frames[:, :, 33] = 0
    frames[:, 10, 10] += 2000
    flaws, mended, _ = screen(frames, FLOW)
    assert sorted(flaws.stuck.tolist()) == sorted([[10, 10], *([y, 33] for y in range(64))])
    assert np.abs(mended - light)[:, 2:-2].max() < 30


def test_lost_samples_of_a_still_scene_come_back_to_within_its_noise():
    light = np.broadcast_to(np.random.default_rng(0).exponential(50, (48, 48)), (30, 48, 48))
    film = ks.simulate.camera(light, bits=12, lost=0.03, electrons=None, read_noise=1)
    masked = np.ma.masked_invalid(film.frames)
    for given in (film.frames, masked):
        flaws, frames, _ = screen(given, SPECKLE)
        assert flaws.lost == pytest.approx(0.03, abs=0.005)
        assert np.median(np.abs(frames - light)[masked.mask]) < 1
        assert np.isfinite(frames).all()


def test_an_area_without_values_is_not_filled_in():
    frames = scene("speckle")[0].copy()
    frames[:, :20], frames[:, :, -3:], frames[40, 50, 50] = np.nan, np.nan, np.nan
    assert screen(frames, SPECKLE)[0] is None


def test_flicker_is_divided_out_and_a_trend_stays():
    light = scene("speckle")[0]
    steady = ks.simulate.camera(light, bits=12, drift=-0.5).frames
    flaws, frames, _ = screen(
        ks.simulate.camera(light, bits=12, drift=-0.5, flicker=0.1).frames, SPECKLE
    )
    assert flaws.gains.std() == pytest.approx(0.1 / 2**0.5, rel=0.1)
    means = frames.mean(axis=(1, 2))
    assert np.std(np.diff(means) / means[1:]) < 0.003
    thirds = (each.reshape(3, -1).mean(axis=1) for each in (frames, steady))
    np.testing.assert_allclose(*thirds, rtol=0.01)


@pytest.mark.parametrize(
    ("flaws", "cause"),
    [({"mosaic": True}, r"mosaic.*0::2, 0::2"), ({"lost": 0.3}, "NaN"), ({"shake": 0.5}, "shakes")],
)
def test_what_cannot_be_repaired_is_refused_by_name(flaws, cause):
    with pytest.raises(ks.InputError, match=cause):
        screen(ks.simulate.camera(scene("speckle")[0], **flaws).frames, SPECKLE)


def test_what_a_mask_hides_is_not_judged():
    frames, mask = ks.simulate.camera(scene("speckle")[0], bits=12).frames, np.ones((80, 96), bool)
    mask[:30], frames[:, 10, 10] = False, 4095
    frames[50, :30] = frames[10, 40:70]
    assert screen(frames, SPECKLE, mask=mask)[0] is None
    assert screen(frames, SPECKLE)[0].torn.tolist() == [50]


def blow(size, frequency, decay):
    time = np.arange(-40, 60).clip(min=0)
    return texture(size * np.exp(-decay * time) * np.sin(2 * np.pi * frequency * time))


def burst(length):
    frames = ks.simulate.drying_coin((400, 64, 64), device="cpu").stack
    pace = np.where((np.arange(60) >= 25) & (np.arange(60) < 25 + length), 30, 1)
    return frames[pace.cumsum()]


def boiling(times, exposure=0.01):
    shape, times = (len(times), 80, 80), np.asarray(times)[:, None, None]
    light = ks.simulate.dynamic_speckle(shape, times, exposure=exposure, fps=1, device="cpu").stack
    return light * (35 / light.mean())


def cable():
    """A thin one before plain sky, which the wind shakes in five modes."""
    rows, columns = np.indices((88, 152), dtype="f")
    force = np.random.default_rng(0).normal(size=(5, 1500))
    poles = np.exp(0.3 * np.arange(1, 6) * (1j - 0.003))
    modes = [
        signal.lfilter([1], np.poly([p, p.conj()]), f)[600:]
        for p, f in zip(poles, force, strict=True)
    ]
    sway = sum(0.15 * mode / mode.std() for mode in modes).astype("f")[:, None, None]
    return 30 + 160 * (np.abs(rows - 17 - 0.35 * columns - sway) - 1.5).clip(0, 1)


def glint(name):
    light = scene(name)[0].copy()
    spot = np.zeros(light.shape[1:])
    spot[30, 40] = 1e5
    light[20] += ndimage.gaussian_filter(spot, 4)
    return light


def flash(name):
    return scene(name)[0] * np.where(np.arange(len(scene(name)[0])) == 20, 1.8, 1)[:, None, None]


def thrown():
    light = scene("vibration")[0].copy()
    light[50, 20:40, :30], light[51, 20:40, 40:70] = 10, 10
    return light


def blinking(part):
    light = scene("vibration")[0].copy()
    light[part] *= np.resize([0.5, 0.5, 0.5, 0.8, 1.5, 1.5, 1.2], len(light))[:, None, None]
    return light


EVENTS = {
    "a lamp turned down": (
        lambda: scene("speckle")[0] * np.repeat([2, 0.2], 45)[:, None, None],
        SPECKLE,
    ),
    "a blinking LED": (lambda: blinking(np.s_[:, 10:30, 13:37]), VIBRATION),
    "a blinking lamp": (lambda: blinking(np.s_[:]), VIBRATION),
    "a light blow": (lambda: blow(0.5, 0.11, 0.05), VIBRATION),
    "a hard blow at a quarter of the rate": (lambda: blow(4, 0.25, 0.1), VIBRATION),
    "a dead blow": (lambda: blow(4, 0.3, 0.5), VIBRATION),
    "a blow at the start": (lambda: blow(6, 0.21, 0.3)[38:], VIBRATION),
    "a pluck": (lambda: texture(6 * np.exp((1.3j - 0.8) * np.arange(60)).real), VIBRATION),
    "a stepper motor": (lambda: texture(np.arange(60) // 3 * 2.0), FLOW),
    "a quick pulse": (lambda: boiling(20 * (1.1 + np.sin(2.1 * np.arange(90)))), SPECKLE),
    "a flow that stops briefly": (lambda: boiling(np.repeat([1, 1e5, 1], [20, 3, 20])), SPECKLE),
    "a spurt that blurs": (lambda: boiling(np.repeat([5, 0.005, 5], [10, 3, 10]), 0.5), SPECKLE),
    "a cable in the wind": (cable, VIBRATION),
    "a slip": (lambda: texture(3.0 * (np.arange(60) > 30)), VIBRATION),
    "a wide swing": (lambda: texture(3 * np.cos(2 * np.pi * (np.arange(99) + 0.5) / 14)), FLOW),
    "a square wave": (lambda: texture(np.arange(90) // 3 % 2), VIBRATION),
    "a pause": (lambda: texture(np.r_[:15, [15] * 8, 15:30] * 0.8), FLOW),
    "a thrown object": (thrown, VIBRATION),
    "a short burst": (lambda: burst(2), SPECKLE),
    "a long burst": (lambda: burst(10), SPECKLE),
    "a glint in speckle": (lambda: glint("speckle"), SPECKLE),
    "a glint on a structure": (lambda: glint("vibration"), VIBRATION),
    "a flash": (lambda: flash("vibration"), VIBRATION),
    "drying": (lambda: scene("speckle")[0] * np.geomspace(2, 0.1, 90)[:, None, None], SPECKLE),
}


@pytest.mark.parametrize("event", EVENTS)
def test_a_real_event_is_no_flaw(event):
    light, treatment = EVENTS[event]
    assert screen(ks.simulate.camera(light()).frames, treatment)[0] is None


@pytest.mark.parametrize(("flaws", "passes"), [({}, 1), ({"stuck": 2}, 1), ({"torn": 1}, 2)])
def test_a_file_is_read_again_only_for_a_bad_frame(device, tmp_path, flaws, passes):
    frames = ks.simulate.camera(scene("vibration")[0], bits=12, black_level=300, **flaws).frames
    np.save(tmp_path / "a.npy", frames)
    sums = []

    def add_up(source):
        sums.append(sum(backend.to_host(part) for _, part in map_frames(source, _Sum(64 * 80))))
        return sums[-1]

    with running(device, None, None) as context:
        _, total = screened_pass(Source(context, tmp_path / "a.npy"), VIBRATION, True, add_up)
    assert len(sums) == passes
    assert np.array_equal(total, screen(frames, VIBRATION)[1].sum(axis=0))


def test_real_recordings_lose_only_their_known_flaws(data):
    speckle = data / "speckle"
    clean = [np.load(path)["frames"] for path in [*speckle.glob("glue/*"), speckle / "vessel.npz"]]
    assert [screen(frames, SPECKLE)[0] for frames in clean] == [None] * 5
    finger = np.array(Image.open(speckle / "finger/temporal.png")).reshape(1000, 64, 64)
    flaws = screen(finger, SPECKLE)[0]
    # This pixel is hot: it never falls to twice the greatest value of those around it.
    assert (flaws.stuck.tolist(), len(flaws.notes)) == ([[63, 27]], 1)
    assert finger[:, 63, 27].min() > 2 * finger[:, 62, 26:29].max()
    with ks.open(speckle / "blueberry/A5LEP.mp4", roi=np.s_[110:366, 400:656]) as berry:
        flaws = screen(berry, SPECKLE)[0]
    assert (len(flaws.repeated), len(flaws.notes)) == (49, 1)

    assert screen(next((data / "motion/beam").glob("*.cih*")), VIBRATION)[0] is None
    with ks.open(next((data / "motion/forks").glob("*128_fps500*")), frames=slice(800)) as fork:
        assert screen(fork, VIBRATION)[0] is None
    # Each of these clips starts with a corrupt frame.
    found = [screen(clip, FLOW)[0] for clip in (data / "flow/traffic").rglob("*.avi")]
    assert {tuple(flaws.frames[:1]) for flaws in found if flaws} == {(1,)}
    assert {(len(flaws.notes), *flaws.torn) for flaws in found if flaws} == {(1, 0)}
    assert found.count(None) <= 1
