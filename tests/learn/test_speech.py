"""Folders of speech as people have them."""

import av
import numpy as np
import pytest
from scipy import signal
from scipy.io import wavfile

import kinestack as ks
from tests.learn import talk

WORDS = talk.words(0)


def encode(path, codec, samples, rate):
    """Write (samples,) or (samples, 2)."""
    path.parent.mkdir(parents=True, exist_ok=True)
    layout = "mono" if samples.ndim == 1 else "stereo"
    with av.open(str(path), "w") as file:
        stream = file.add_stream(codec, rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(samples.astype(np.float32).reshape(1, -1), "flt", layout)
        frame.sample_rate, frame.pts = rate, 0
        file.mux([*stream.encode(frame), *stream.encode(None)])


def at(rate, samples=WORDS):
    return signal.resample_poly(samples, rate, 8000)


@pytest.fixture
def gather(torch):
    from kinestack.learn import speech

    def call(found, hold_out=None, rate=None, room=2**30):
        return speech.gather(found, hold_out, 960, rate, room, lambda *progress: None)

    return call


@pytest.mark.parametrize(
    ("name", "codec", "rate", "channels"),
    [
        ("a.WAV", "pcm_s24le", 44100, (1, -1)),
        ("a.wav", "pcm_f32le", 22050, (0, 0.01)),
        ("a.wav", "pcm_mulaw", 8000, 1),
        ("a.flac", "flac", 16000, 1),
        ("a.aiff", "pcm_s16be", 11025, 1),
        ("a.mp3", "libmp3lame", 44100, (1, 0.5)),
        ("a.m4a", "aac", 48000, 1),
        ("a.ogg", "libopus", 48000, (1, 1)),
    ],
)
def test_each_format_gives_the_same_spectrum(gather, tmp_path, name, codec, rate, channels):
    encode(tmp_path / "josé" / name, codec, np.multiply.outer(at(rate), channels), rate)
    corpus = gather([tmp_path, (WORDS, 8000)], "josé/", 8000)
    found, truth = (
        10
        * np.log10((10 ** (levels[:, 8:208].double().numpy() / 10)).reshape(-1, 10, 20).sum((0, 2)))
        for levels in (corpus.tests[0], corpus.training)
    )
    np.testing.assert_allclose(found, truth, atol=1.5)


def test_what_cannot_be_used_is_listed_and_long_pauses_are_dropped(gather, tmp_path):
    files = {
        "a.wav": (8000, np.pad(WORDS, 80000) + 0.1),
        "b.wav": (48000, at(48000)),
        "silent.wav": (8000, np.zeros(9000, np.int16)),
        "dither.wav": (8000, np.resize(np.int16([1, 0, -1]), 9000)),
        "short.wav": (8000, WORDS[:100]),
        "none.wav": (8000, WORDS[:0]),
        "slow.wav": (4000, at(4000)),
        "whistle.wav": (8000, np.sin(np.arange(9000)) * np.hanning(9000)),
        "nan.wav": (8000, WORDS * np.nan),
    }
    for name, (rate, samples) in files.items():
        wavfile.write(tmp_path / name, rate, samples)
    for name in ("._a.wav", "notes.txt", "text.mp3"):
        (tmp_path / name).write_text("no sound")
    (tmp_path / "empty.flac").touch()
    (tmp_path / "list.wav").write_text("ffconcat version 1.0\nfile a.wav\n")
    (tmp_path / "loop").symlink_to(tmp_path)
    corpus = gather(tmp_path)
    unused = {*files, "text.mp3", "empty.flac", "list.wav"} - {"a.wav", "b.wav"}
    assert {name for name, _ in corpus.skipped} == unused
    assert corpus.rate == 8000 and "Only 1 of" in corpus.notes[0]
    assert corpus.seconds() == pytest.approx((2, 1.6), abs=0.4)
    assert corpus.training.isfinite().all()


def test_wide_speech_gives_a_wide_band(torch, tmp_path):
    encode(tmp_path / "one long take.flac", "flac", talk.words(0, 9, 44100), 44100)
    extension = ks.learn.train_extension(tmp_path, 1200, steps=2, width=3)
    assert (extension.rate, extension.fps) == (16000, 1200)
    assert len(extension.extend(at(1200), 1200).signal) == 2 * len(WORDS)


def test_more_speech_than_fits_is_sampled(gather):
    corpus = gather([(WORDS, 8000)] * 60, room=4 * 10**6)
    assert "of the 60 recordings filled the room" in corpus.notes[0]
    assert 10**5 < corpus.training.nbytes < 1.1 * 10**6


def test_a_folder_that_will_not_do_gets_its_cause(torch, tmp_path):
    def refused(cause, place=tmp_path, **options):
        with pytest.raises(ks.InputError, match=cause):
            ks.learn.train_extension(place, **options)

    refused("does not exist", tmp_path / "absent")
    refused("no sound files")
    wavfile.write(tmp_path / "a.wav", 8000, np.zeros(9000))
    refused("too little usable speech.*silent")
    refused("matches none.*a.wav", hold_out="anna")
    refused("matches all", hold_out="*")
    refused("nothing to add", fps=20000)
    refused("too little of a voice", fps=60)
    refused("8000 or 16000", rate=44100)
    refused("pairs", [WORDS])
