"""The report of a saved model's answers."""

from kinestack.report.page import Section, Table
from kinestack.tensor.classify.model import Prediction
from kinestack.verbs.verb import Summary, first_few


def measure(result: Prediction) -> Summary:
    labels = result.labels
    counts = (f"{labels.count(name)} {name}" for name in result.classes if name in labels)
    facts = {"volumes": str(len(labels)), "classes": ", ".join(counts)}
    predicted = dict(zip(result.names, labels, strict=True))
    details = first_few({f"class of {name}": label for name, label in predicted.items()})
    return Summary(facts, {"predicted": predicted}, title="Classes of volumes", details=details)


def draw(result: Prediction) -> list[Section]:
    columns = ["volume", "answer", *(f"score of {name}" for name in result.classes)]
    answers = zip(result.names, result.labels, result.scores.tolist(), strict=True)
    rows = [[name, label, *scores] for name, label, scores in answers]
    caption = "The class found for each volume. Its scores are no probabilities."
    return [Section("Answers", [Table("answers", columns, rows, caption)])]
