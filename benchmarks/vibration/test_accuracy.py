"""Modes of known truth: whether their intervals hold it, and how near they come beside pyOMA2."""

import numpy as np
import pytest

import kinestack as ks
from tests.vibration.filming import ambient, film, mac, pinned_beam, pinned_shapes, ringing_down

FPS, FRAMES, CHANNELS = 50, 3000, 8
STRUCTURES = {
    "ambient": ([2.3, 6.1, 13.7], [0.04, 0.02, 0.01], True),
    "ambient, 2% apart": ([8, 8.16, 17], [0.01, 0.01, 0.02], True),
    "ring-down, 1% apart": ([5, 5.05, 13.7], [0.01, 0.01, 0.005], False),
}


def motions(frequencies, ratios, is_random, seed):
    rows = [
        ambient(FRAMES, f / FPS, z, [seed, k])
        if is_random
        else 8 * ringing_down(FRAMES, f / FPS, z)
        for k, (f, z) in enumerate(zip(frequencies, ratios, strict=True))
    ]
    return np.array(rows) * np.array([[1], [0.7], [0.4]])


def unflagged(result):
    return [mode for mode in result.modes if not mode.flags]


def holds(interval, truth):
    return interval is not None and interval[0] <= truth <= interval[1]


def once(measure, call):
    found = []
    measure.benchmark.pedantic(lambda: found.append(call()))
    return found[0]


@pytest.mark.parametrize("name", ["ambient", "ambient, 2% apart"])
def test_intervals_over_100_filmed_records(measure, name):
    frequencies, ratios, _ = STRUCTURES[name]
    shapes = pinned_shapes(3, 64)

    def judged(seed):
        frames = pinned_beam(0.1 * motions(*STRUCTURES[name], seed), seed=seed, noise=1.5)
        modes, held = unflagged(ks.vibration.analyze(frames, FPS)), np.zeros((2, 3))
        for k, shape in enumerate(shapes):
            near = [mode for mode in modes if abs(mode.frequency / frequencies[k] - 1) < 0.1]
            if mode := max(near, key=lambda m: mac(m.shape.mean(axis=0), shape), default=None):
                held[0, k] = holds(mode.frequency_interval, frequencies[k])
                held[1, k] = holds(mode.damping_interval, ratios[k])
                modes.remove(mode)
        return [*held.ravel(), bool(modes)]

    *held, strays = once(measure, lambda: np.sum([judged(seed) for seed in range(100)], axis=0))
    for index, count in enumerate(held):
        label = f"{('frequency', 'damping')[index // 3]} {index % 3 + 1} held"
        measure.record(label, count)
        measure.require(label, least=88)
    measure.record("records with a stray mode", strays)
    measure.require("records with a stray mode", most=2)


@pytest.mark.parametrize("noise", ["the sensor's", "white motion", "a random walk"])
def test_false_modes_over_100_records_of_noise(measure, noise):
    def has_mode(seed):
        steps = np.random.default_rng(seed).normal(size=1500)
        motion = {"the sensor's": 0 * steps, "white motion": 0.05 * steps}
        frames = film(motion.get(noise, 0.01 * steps.cumsum()), size=(24, 32), noise=2, seed=seed)
        return bool(unflagged(ks.vibration.analyze(frames, FPS)))

    measure.record("records with a mode", once(measure, lambda: sum(map(has_mode, range(100)))))
    measure.require("records with a mode", most=2)


def by_pyoma2(signals, frequencies, shapes):
    """Its covariance SSI. The truth picks each order's pole, and their median is taken."""
    from pyoma2.algorithms import SSI
    from pyoma2.setup import SingleSetup

    setup, method = (
        SingleSetup(signals, FPS),
        SSI(name="ssi", method="cov", br=20, ordmax=24, step=2),
    )
    setup.add_algorithms(method)
    setup.run_all()
    poles, found = method.result, []
    for frequency, shape in zip(frequencies, shapes, strict=True):
        picked = []
        for order in range(3, poles.Fn_poles.shape[1]):
            near = np.flatnonzero(np.abs(poles.Fn_poles[:, order] / frequency - 1) < 0.1)
            macs = [mac(poles.Phi_poles[index, order], shape) for index in near]
            if macs:
                best = near[np.argmax(macs)], order
                picked.append((poles.Fn_poles[best], poles.Xi_poles[best], max(macs)))
        found.append(np.median(picked, axis=0) if picked else [np.nan] * 3)
    return found


def by_kinestack(signals, frequencies, shapes):
    modes, found = ks.vibration.analyze(signals, FPS).modes, []
    for frequency, shape in zip(frequencies, shapes, strict=True):
        near = [mode for mode in modes if abs(mode.frequency / frequency - 1) < 0.1]
        mode = max(near, key=lambda mode: mac(mode.shape, shape), default=None)
        found.append(
            (mode.frequency, mode.damping or np.nan, mac(mode.shape, shape))
            if mode
            else [np.nan] * 3
        )
    return found


@pytest.mark.parametrize("name", STRUCTURES)
def test_modes_beside_pyoma2(measure, name):
    frequencies, ratios, _ = STRUCTURES[name]
    shapes = pinned_shapes(3, CHANNELS)
    records = [
        motions(*STRUCTURES[name], seed).T @ shapes
        + np.random.default_rng(seed).normal(0, 0.1, (FRAMES, CHANNELS))
        for seed in range(100)
    ]

    def errors(method):
        found = np.array([method(signals, frequencies, shapes) for signals in records])
        strays = found / np.transpose([frequencies, ratios, [1] * 3]) - 1
        missed = np.isnan(strays).any(axis=2)
        frequency, damping, shape = np.abs(strays[~missed]).mean(axis=0)
        return {
            "frequency": 100 * frequency,
            "damping": 100 * damping,
            "1 − MAC": 100 * shape,
            "missed": 100 * missed.mean(),
        }

    ours, peers = once(measure, lambda: errors(by_kinestack)), errors(by_pyoma2)
    for label, error in ours.items():
        measure.record(label, error, "%")
        theirs = measure.record(f"peer's {label}", peers[label], "%")
        # The truth picks the peer's poles, so only kinestack has to find the modes.
        measure.require(label, most=1 if label == "missed" else theirs)
