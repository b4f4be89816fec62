"""Two saved runs, case by case."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from kinestack.bench import tables
from kinestack.errors import InputError, positive


class Saved(NamedTuple):
    """What a comparison needs of a saved run."""

    stack: str
    hardware: dict[str, str]
    """By device."""
    times: dict[str, dict[str, float | None]]
    """By device and case; None where the case was tried and refused."""
    unusable: list[str]
    """The GPUs that were present, but could not be measured."""


@dataclass(frozen=True)
class Change:
    """One case in both runs. A time is None where the run lacks it."""

    device: str
    case: str
    before: float | None
    after: float | None
    slower: bool
    """Whether it slowed past the threshold, or no longer runs."""

    @property
    def ratio(self) -> float | None:
        return self.after / self.before if self.before and self.after else None


def read(path: Path) -> Saved:
    """Open the JSON of ``kinestack bench``."""
    if not path.is_file():
        raise InputError(f"{path} is not there; give the JSON that kinestack bench saved")
    try:
        record = json.loads(path.read_bytes())
        if record["format"] != tables.FORMAT_VERSION:
            raise ValueError(f"its format is {record['format']}")
        runs = {str(run["device"]): run for run in tables.runs(record)}
        return Saved(
            f"{'×'.join(map(str, record['shape']))} {record['dtype']}",
            {device: str(run["hardware"]) for device, run in runs.items()},
            {device: _times(run) for device, run in runs.items()},
            list(record.get("unusable_devices", [])),
        )
    except (ValueError, KeyError, TypeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{path} is not a run of this kinestack bench ({cause}); give the JSON that it saved"
        ) from None


def compare(before: Saved, after: Saved, threshold: float) -> list[Change]:
    """Each case on the devices of the same name, or else on the first device of each run.

    `threshold` is the slowdown that still passes, in per cent.
    """
    if not threshold >= 0:
        raise InputError(f"the threshold is {threshold}; give a slowdown in per cent, such as 10")
    if before.stack != after.stack:
        raise InputError(
            f"one run is on {before.stack} and the other on {after.stack}; repeat one with the "
            "other's --shape"
        )
    broken = {name: dict.fromkeys(before.times.get(name, ())) for name in after.unusable}
    times = after.times | broken
    pairs = [(name, name) for name in before.times if name in times]
    pairs = pairs or [(next(iter(before.times)), next(iter(after.times)))]
    changes = []
    for first, second in pairs:
        old, new = before.times[first], times[second]
        for case in old | new:
            a, b = old.get(case), new.get(case)
            slower = a is not None and case in new and (b is None or b > a * (1 + threshold / 100))
            device = first if first == second else f"{first} to {second}"
            changes.append(Change(device, case, a, b, slower))
    if not any(change.ratio or change.slower for change in changes):
        raise InputError("the two runs share no case; repeat one with the other's --cases")
    return changes


def _times(run: dict[str, Any]) -> dict[str, float | None]:
    def label(case: dict[str, Any]) -> str:
        return f"{case['name']}{'' if case['data_on'] == 'host' else ', data on the card'}"

    refused = dict.fromkeys(map(label, run.get("skipped", [])))
    times = {label(case): positive("a time", case["seconds"]) for case in run["cases"]}
    if rates := run.get("batch"):
        times["batch"] = 1 / positive("a rate", rates["without_reports"])
        times["batch with reports"] = 1 / positive("a rate", rates["with_reports"])
    return {**times, **refused}
