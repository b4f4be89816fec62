"""The report of a network's training."""

import numpy as np

from kinestack.learn.records import Training
from kinestack.report import plots
from kinestack.report.page import Figure, Section, Table
from kinestack.verbs import Summary

_POINTS = 100
_NETWORKS = {
    "microphone": (
        "Network microphone",
        "median error (px)",
        "Patches of 8×8 pixels from new simulated scenes, moved by 0.3 px. Many are faint or "
        "plain. A sound comes from all patches of a video, and is far more precise.",
    ),
    "extension": (
        "Bandwidth extension",
        "log-spectral distance (dB)",
        "Ways to fill the missing band of the held-out speech; lower is closer. Whatever the "
        "score, that band is a plausible guess and not a recording.",
    ),
}
"""Each network's title, its score, and how that is tested."""
_METHODS = {
    "network": "the network",
    "gradients": "least squares on image gradients",
    "mean": "the training set's mean spectrum",
    "scaled mean": "the same, following each frame's loudness",
}


def measure(result: Training) -> Summary:
    given, scores = result.parameters, result.scores
    facts = {"training": f"{len(result.losses):,} steps in {result.seconds:.0f} s"}
    if result.network == "microphone":
        facts["error"] = (
            f"{scores['network']:.3f} px for one patch, against {scores['gradients']:.3f} px "
            "from image gradients"
        )
    else:
        gain = 1 - scores["network"] / scores["mean"]
        facts["speech"] = (
            f"{given['training_seconds']:,.0f} s to train on, {given['test_seconds']:,.0f} s to "
            "test on"
        )
        facts["guesses"] = f"{given['fps'] / 2:g} to {given['rate'] // 2} Hz"
        facts["distance"] = (
            f"{scores['network']:.2f} dB, {abs(gain):.0%} {'below' if gain > 0 else 'above'} the "
            f"mean spectrum's {scores['mean']:.2f} dB"
        )
    file = {"weights": result.exhibits["weights"]} if "weights" in result.exhibits else {}
    values = {"network": result.network, "seconds": result.seconds, **given, "scores": scores}
    values |= file | {"skipped": dict(result.skipped)}
    return Summary(facts, values, result.notes, title=_NETWORKS[result.network][0], details=file)


def draw(result: Training) -> list[Section]:
    _, score, test = _NETWORKS[result.network]
    steps = np.arange(1, len(result.losses) + 1)
    groups = np.array_split(steps, min(_POINTS, len(steps)))
    means = [(int(group[-1]), float(result.losses[group - 1].mean())) for group in groups]
    with plots.plot(1, height=2.3) as curve:
        axes = curve.axes[0]
        axes.plot(steps, result.losses, color="#cccccc", linewidth=0.4)
        axes.plot(*zip(*means, strict=True), color=plots.BLUE)
        axes.set(xlabel="step", ylabel="loss", xlim=(0, len(steps)))
    rows = [(_METHODS[name], value) for name, value in result.scores.items()]
    course: list[Figure | Table] = [
        Figure("loss", curve.image, "The loss of each batch in grey, and its local mean."),
        Table("loss", ("step", "loss"), means, "The local mean.", folded=True),
    ]
    sections = [
        Section("Test", [Table("scores", ("method", score), rows, test)]),
        Section("Training", course),
    ]
    if result.skipped:
        skipped = Table("skipped", ("recording", "reason"), result.skipped)
        sections.append(Section("Recordings not used", [skipped]))
    return sections
