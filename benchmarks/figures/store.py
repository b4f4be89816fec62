"""The latest figure of each benchmark, from whichever run and machine measured it."""

from kinestack.bench import tables

REFERENCE = [398, 512, 512]


def empty():
    return {"labels": {}, "runs": {}, "tests": {}, "bench": {}}


def add(store, record):
    """Take in the JSON of ``pytest benchmarks`` or ``kinestack bench``. The newer figure wins."""
    if "kinestack" in record:
        found = record["kinestack"]
        for key, test in found["tests"].items():
            run = _run(store, found["machines"][test["device"]], found["date"], found["peers"])
            _update(store["tests"], key, test | {"run": run})
    elif "ceilings" in record:
        if record["shape"] != REFERENCE or record["memory"] is not None:
            raise ValueError("the manual shows kinestack bench with no --shape and no --memory")
        for part in tables.runs(record):
            run = _run(store, part, record["date"], {})
            store["runs"][run]["ceilings"] = part["ceilings"]
            cases = store["bench"].setdefault(store["runs"][run]["machine"], {})
            for name in {case["name"] for case in part["cases"]}:
                own = [case | {"runs": None} for case in part["cases"] if case["name"] == name]
                _update(cases, name, {"run": run, "cases": own})
    else:
        raise ValueError("it is from neither pytest benchmarks nor kinestack bench")


def prune(store, labels, cases):
    """Keep only the figures of today's benchmarks and cases, and the runs that those came from."""
    store["labels"] = labels
    store["tests"] = {key: store["tests"][key] for key in labels if key in store["tests"]}
    for machine, found in store["bench"].items():
        store["bench"][machine] = {name: found[name] for name in cases if name in found}
    holders = store["tests"], *store["bench"].values()
    used = {entry["run"] for holder in holders for entry in holder.values()}
    store["runs"] = {name: store["runs"][name] for name in sorted(used)}


def _run(store, described, date, peers):
    is_cpu = described["device"] == "cpu"
    machine = described["hardware"] + f", {described['cores']} cores" * is_cpu
    run = {"date": date, "machine": machine, "is_cpu": is_cpu}
    store["runs"][f"{date} {machine}"] = run | {"versions": described["versions"] | peers}
    return f"{date} {machine}"


def _update(holder, key, entry):
    if key not in holder or entry["run"] >= holder[key]["run"]:
        holder[key] = entry
