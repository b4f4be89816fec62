"""The report of a network's training."""

import numpy as np

from kinestack.learn import Training
from kinestack.report import plots
from kinestack.report.page import Figure, Page, Section, Table

FILES = "loss.png", "loss.csv", "scores.csv", "skipped.csv"

_POINTS = 100
_METHODS = {
    "network": "the network",
    "gradients": "least squares on image gradients",
    "mean": "the training set's mean spectrum",
    "scaled mean": "the same, following each frame's loudness",
}


def page(result: Training) -> Page:
    given, scores = result.parameters, result.scores
    facts = {"training": f"{len(result.losses):,} steps in {result.seconds:.0f} s"}
    if result.network == "microphone":
        title, measure = "Network microphone", "median error (px)"
        facts["error"] = (
            f"{scores['network']:.3f} px for one patch, against {scores['gradients']:.3f} px "
            "from image gradients"
        )
        test = (
            "Patches of 8×8 pixels from new simulated scenes, moved by 0.3 px. Many are faint or "
            "plain. A sound comes from all patches of a video, and is far more precise."
        )
    else:
        title, measure = "Bandwidth extension", "log-spectral distance (dB)"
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
        test = (
            "Ways to fill the missing band of the held-out speech; lower is closer. Whatever the "
            "score, that band is a plausible guess and not a recording."
        )

    steps = np.arange(1, len(result.losses) + 1)
    groups = np.array_split(steps, min(_POINTS, len(steps)))
    means = [(int(group[-1]), float(result.losses[group - 1].mean())) for group in groups]
    with plots.plot(1, height=2.3) as curve:
        axes = curve.axes[0]
        axes.plot(steps, result.losses, color="#cccccc", linewidth=0.4)
        axes.plot(*zip(*means, strict=True), color=plots.BLUE)
        axes.set(xlabel="step", ylabel="loss", xlim=(0, len(steps)))
    rows = [(_METHODS[name], score) for name, score in scores.items()]
    course: list[Figure | Table] = [
        Figure("loss", curve.image, "The loss of each batch in grey, and its local mean."),
        Table("loss", ("step", "loss"), means, "The local mean.", folded=True),
    ]
    sections = [
        Section("Test", [Table("scores", ("method", measure), rows, test)]),
        Section("Training", course),
    ]
    if result.skipped:
        skipped = Table("skipped", ("recording", "reason"), result.skipped)
        sections.append(Section("Recordings not used", [skipped]))
    return Page(title, result, facts, sections, result.notes)
