"""A camera that films any scene, with the flaws of real ones."""

from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kinestack import backend, io
from kinestack.errors import InputError, positive, whole
from kinestack.simulate.checks import checked_shape, not_negative

_MOSAIC = ((1.0, 0.15), (0.15, 0.04))
"""What the red, green and blue filters pass of a red laser."""
_STAMP_TICK = 33_333
"""The microseconds between two frames, by the clock that the camera stamps."""


@dataclass(frozen=True, eq=False)
class Film:
    """A simulated recording, and the truth about its flaws. Frames count in `frames`.

    Attributes
    ----------
    frames : (N, H, W)
        ``uint8`` or ``uint16``; ``float32`` if samples are lost.
    shown : (N,) int
        The frame of the scene that each one shows.
    ticks : (N,) int
        When each frame was stored, in periods of the camera. Dropped frames leave gaps.
    bad_pixels : (H, W) bool
        The stuck and the stamped pixels.
    black, torn, repeated : (n,) int
        The frames that have each flaw.
    shifts : (N, 2) float64
        The shake, down and right in pixels.
    codec : str or None
        The lossy codec that the frames went through.
    """

    frames: NDArray[Any]
    shown: NDArray[np.intp]
    ticks: NDArray[np.intp]
    bad_pixels: NDArray[np.bool_]
    black: NDArray[np.intp]
    torn: NDArray[np.intp]
    repeated: NDArray[np.intp]
    shifts: NDArray[np.float64]
    codec: str | None

    def stack(self, fps: float = 1.0) -> io.Stack:
        """Return the recording as its file would give it, with timestamps and its codec.

        Parameters
        ----------
        fps
            The camera's frame rate.
        """
        stack = io.wrap(self.frames, fps=fps, times=self.ticks / fps)
        stack.lossy_coding = self.codec
        return stack


def camera(
    light: ArrayLike,
    *,
    bits: int = 8,
    brightness: float = 1.0,
    electrons: float | None = 40.0,
    read_noise: float = 0.3,
    black_level: float = 0.0,
    stuck: int = 0,
    stamp: bool = False,
    mosaic: bool = False,
    lost: float = 0.0,
    black: int = 0,
    torn: int = 0,
    repeated: int = 0,
    inserted: int = 0,
    dropped: int = 0,
    flicker: ArrayLike = 0.0,
    flicker_frequency: float = 0.23,
    drift: float = 0.0,
    shake: float = 0.0,
    crf: int | None = None,
    seed: int = 0,
) -> Film:
    """Film a scene with a camera that has chosen flaws. By default it has only a little noise.

    Parameters
    ----------
    light : (T, H, W)
        The scene, in the grey levels that a perfect camera would record.
    bits
        The sensor's depth, from 8 to 16. It saturates at 2**bits − 1.
    brightness
        A factor on the light: a small one makes it dim, and a large one saturates the sensor.
    electrons
        How many make one grey level, which sets the shot noise. None leaves that out.
    read_noise, black_level
        In grey levels.
    stuck
        How many pixels are stuck, in turn at white and at zero.
    stamp
        Whether the first two pixels hold the frame's number and its time.
    mosaic
        Whether the frames are the raw values of a colour sensor under a red laser.
    lost
        The share of the samples that are NaN.
    black, torn
        How many frames are black, and how many have slipped by some rows.
    repeated
        How many frames are replaced by a copy of the one before, as when a camera stalls.
    inserted
        How many frames are stored twice, as when a file's rate is above the camera's.
    dropped
        How many frames are missing.
    flicker : number or (H, W)
        The amplitude of the light's sine wave, as a share of it.
    flicker_frequency
        In cycles per frame.
    drift
        The share by which the gain has changed at the end.
    shake
        The standard deviation of each frame's shift along each axis, in pixels. The scene wraps.
    crf
        Codes 8-bit frames as H.264 at this quality; 18 is good and 28 is poor.
    seed
        The same seed gives the same recording.

    Returns
    -------
    film : Film
        The (N, H, W) frames as they were stored, and the truth about each flaw.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> film = ks.simulate.camera(np.full((20, 8, 8), 100, np.uint8), stuck=1, black=1, dropped=2)
    >>> film.frames.shape, int(film.bad_pixels.sum()), int(film.frames[film.black].min())
    ((18, 8, 8), 1, 0)

    References
    ----------
    - European Machine Vision Association, "EMVA Standard 1288: Standard for Characterization of
      Image Sensors and Cameras". Shot noise and read noise follow its linear camera model.
    """
    scene = np.array(backend.to_host(light), np.float32)
    count, height, width = checked_shape(scene.shape, seed)
    if not (np.isfinite(scene).all() and scene.min() >= 0):
        raise InputError("the light is negative or not finite somewhere; give grey levels")
    white = 2 ** whole("bits", bits, 8, 16) - 1
    if crf is not None and bits != 8:
        raise InputError(f"H.264 is written with 8 bits, but bits is {bits}; leave one of them out")
    # Each flaw has its own generator, so that adding one leaves the others as they were.
    of_noise, of_shake, of_pixels, of_frames = np.random.default_rng(seed).spawn(4)

    shifts = of_shake.normal(0, not_negative("shake", shake), (count, 2))
    if shake:
        scene = _shifted(scene, shifts)
    time = np.arange(count, dtype=np.float32)[:, None, None]
    scene *= 1 + np.asarray(flicker, np.float32) * np.sin(2 * np.pi * flicker_frequency * time)
    scene *= positive("brightness", brightness) * (1 + drift * time / max(1, count - 1))
    if mosaic:
        scene *= np.tile(_MOSAIC, (height // 2 + 1, width // 2 + 1))[:height, :width]

    scene = scene.clip(min=0)
    if electrons is not None:
        scene[...] = of_noise.poisson(scene * positive("electrons", electrons)) / electrons
    noise = not_negative("read_noise", read_noise) * of_noise.standard_normal(scene.shape, "f")
    frames = np.rint(scene + noise + not_negative("black_level", black_level)).clip(0, white)
    frames = frames.astype(np.uint8 if bits == 8 else np.uint16)

    bad_pixels = np.zeros((height, width), bool)
    places = of_pixels.choice(height * width, whole("stuck", stuck, 0, height * width), False)
    bad_pixels.flat[places] = True
    frames.reshape(count, -1)[:, places] = np.resize([white, 0], stuck)
    if stamp:
        bad_pixels[0, :2] = True
        clocks = np.arange(count)[:, None] * np.array([1, _STAMP_TICK])[:width]
        frames[:, 0, :2] = clocks % (np.iinfo(frames.dtype).max + 1)

    wanted = {"black": black, "torn": torn, "repeated": repeated, "inserted": inserted}
    chosen = _scattered(of_frames, count, wanted | {"dropped": dropped})
    frames[chosen["black"]] = 0
    for frame in chosen["torn"]:
        frames[frame] = np.roll(frames[frame], of_frames.integers(height // 8, height // 2 + 1), 0)
    stored = np.delete(np.arange(count), chosen["dropped"])
    stored = np.sort(np.append(stored, chosen["inserted"]))
    is_inserted = np.diff(stored, prepend=-1) == 0
    is_stalled = np.isin(stored, chosen["repeated"])
    shown = stored - is_stalled
    frames = frames[shown] if crf is None else _coded(frames[shown], whole("crf", crf, 0, 51))
    if not_negative("lost", lost):
        frames = np.where(of_pixels.random(frames.shape) < lost, np.float32(np.nan), frames)
    return Film(
        frames=frames,
        shown=shown,
        ticks=stored + is_inserted.cumsum(),
        bad_pixels=bad_pixels,
        black=np.flatnonzero(np.isin(stored, chosen["black"])),
        torn=np.flatnonzero(np.isin(stored, chosen["torn"])),
        repeated=np.flatnonzero(is_inserted | is_stalled),
        shifts=shifts[shown],
        codec=None if crf is None else "h264",
    )


def _scattered(
    generator: np.random.Generator, count: int, wanted: dict[str, int]
) -> dict[str, NDArray[np.intp]]:
    """Return so many frames for each flaw, at random, with sound frames beside every one."""
    sizes = [whole(name, size, 0) for name, size in wanted.items()]
    total, most = sum(sizes), (count - 1) // 2
    if total > most:
        raise InputError(f"{total} frames are to have a flaw; of {count}, at most {most} can")
    places = np.sort(generator.choice(max(0, count - 1 - total), total, False))
    places = generator.permutation(places + 1 + np.arange(total))
    parts = np.split(places, np.cumsum(sizes)[:-1])
    return {name: np.sort(part) for name, part in zip(wanted, parts, strict=True)}


def _shifted(scene: NDArray[np.float32], shifts: NDArray[np.float64]) -> NDArray[np.float32]:
    down, right = np.fft.fftfreq(scene.shape[1])[:, None], np.fft.rfftfreq(scene.shape[2])
    for frame, (y, x) in zip(scene, shifts, strict=True):
        turn = np.exp(-2j * np.pi * down * y) * np.exp(-2j * np.pi * right * x)
        frame[...] = np.fft.irfft2(np.fft.rfft2(frame) * turn, frame.shape)
    return scene


def _coded(frames: NDArray[np.uint8], crf: int) -> NDArray[np.uint8]:
    import av

    file, no_colour = BytesIO(), np.full_like(frames[0], 128)
    with av.open(file, "w", format="mp4") as container:
        # More threads would make the result depend on the machine.
        stream: Any = container.add_stream("libx264", 30, {"crf": str(crf), "threads": "1"})
        codec = stream.codec_context
        codec.height, codec.width, codec.pix_fmt = *frames.shape[1:], "yuv444p"
        for frame in frames:
            planes = np.stack([frame, no_colour, no_colour])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv444p")))
        container.mux(stream.encode(None))
    with av.open(BytesIO(file.getvalue()), "r") as coded:
        return np.stack([frame.to_ndarray()[0] for frame in coded.decode(video=0)])
