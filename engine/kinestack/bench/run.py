"""Testing and measuring this machine, and comparing two measurements."""

import json
from dataclasses import asdict
from pathlib import Path

from kinestack import backend
from kinestack.bench import comparison, machine, runner, self_test, tables
from kinestack.execution.sizes import format_bytes
from kinestack.files import atomic, expanded, refuse_existing
from kinestack.job import Job
from kinestack.verbs import Summary


def doctor(job: Job) -> Summary:
    device = job.settings["device"]
    reason = "it was asked for" if device != "auto" else backend.diagnose().reason
    # The reason is printed below, so "auto" need not warn of it as well.
    chosen = backend.choose("cpu" if device == "auto" and not backend.diagnose().usable else device)
    chosen.self_test()
    faults, found = self_test.run(chosen.name), machine.describe(chosen)
    facts = {
        "device": f"{chosen.name}: {chosen.hardware}",
        "why": reason,
        "test kernel": "compiled, and gave the right answer",
        **{name: fault or "agrees with the plain form" for name, fault in faults.items()},
        "host threads": str(found["cores"]),
        "memory budget": format_bytes(chosen.spare_bytes()),
        "versions": ", ".join(f"{name} {number}" for name, number in found["versions"].items()),
    }
    values = found | {"reason": reason, "memory_budget": chosen.spare_bytes(), "kernel_ran": True}
    failures = [f"{name}: {fault}" for name, fault in faults.items() if fault]
    return Summary(facts, values | {"faults": faults}, failures=failures)


def bench(
    job: Job,
    rates: runner.Rates,
    out: Path,
    shape: tuple[int, int, int],
    cases: tuple[str, ...] | None,
    repeats: int | None,
    device: str,
) -> Summary:
    path = _target(job, out, "bench.json")
    names = None if cases is None else [name.strip().lower() for name in cases]
    # A place that cannot be written shows at once.
    with atomic(path, job.settings["overwrite"]) as temporary:
        record = runner.measure(shape, names, repeats, rates, **job.running)
        temporary.write_text(json.dumps(record, indent=2) + "\n", "utf-8")

    notes, lines = list(record["notes"]), []
    for run in tables.runs(record):
        notes += [
            f"{case['name']} on {run['device']}, data on {case['data_on']}: {case['reason']}"
            for case in run["skipped"]
        ]
        threads = f", {run['cores']} cores" * (run["device"] == "cpu")
        lines += [
            f"{run['device']}: {run['hardware']}{threads}",
            f"ceilings: {tables.ceilings(run)}",
        ]
        lines += tables.aligned([tables.COLUMNS, *tables.rows(run)])
        lines += [f"batch: {tables.batch(run['batch'])}", ""] if "batch" in run else [""]
    stack = f"{'×'.join(map(str, shape))} {record['dtype']}"
    return Summary({"stack": stack, "saved": str(path)}, record, notes, lines=lines)


def compare(job: Job, before: str, after: str, out: Path, threshold: float) -> Summary:
    from kinestack.bench import chart  # Matplotlib, which the others need not wait for.

    path = _target(job, out, "bench.png")
    files = [
        file / "bench.json" if file.is_dir() else file for file in map(expanded, (before, after))
    ]
    old, new = map(comparison.read, files)
    changes = comparison.compare(old, new, threshold)
    facts = {
        side: f"{file}, on {' and '.join(saved.hardware.values())}"
        for side, file, saved in zip(("before", "after"), files, (old, new), strict=True)
    }
    title = "\n".join([old.stack, *(f"{side}: {text}" for side, text in facts.items())])
    with atomic(path, job.settings["overwrite"]) as temporary:
        chart.draw(changes, threshold, title).save(temporary, "PNG")

    rows = [["device", "case", "before", "after", "change", ""]]
    for change in changes:
        times = (tables.duration(t) if t else "not measured" for t in (change.before, change.after))
        share = f"{change.ratio - 1:+.0%}" if change.ratio else ""
        rows.append([change.device, change.case, *times, share, "slower" * change.slower])
    cases = [asdict(change) | {"ratio": change.ratio} for change in changes]
    slower = "; ".join(f"{change.case} on {change.device}" for change in changes if change.slower)
    return Summary(
        facts | {"chart": str(path)},
        {"threshold": threshold, "cases": cases, "chart": str(path)},
        lines=[*tables.aligned(rows, 2), ""],
        failures=[f"more than {threshold:g}% slower: {slower}"] if slower else [],
    )


def _target(job: Job, out: Path, name: str) -> Path:
    """The file that `out` stands for. It is checked now, so that no measurement is lost."""
    path = out if out.suffix.lower() == Path(name).suffix else out / name
    refuse_existing(path, job.settings["overwrite"])
    return path
