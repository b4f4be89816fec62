"""Figures as Markdown tables, between the marks of a page.

``<!-- figures: speckle/ -large -->`` shows each benchmark whose key holds one of the words, and
none of those after a minus. No benchmark is shown twice on a page, so ``<!-- figures: / -->`` at
its end shows the rest. ``bench`` and ``machines`` stand for those tables; ``brief`` drops columns.
"""

import re

from kinestack.bench import tables as bench
from kinestack.bench.cases import CASES

MARK = re.compile(r"(<!-- figures: ([^>]*) -->\n).*?(<!-- end -->)", re.DOTALL)
ABSENT = "not measured"

_ORDER = "Job", "kinestack", "Peer", "Ratio", "Target", "Peak memory"
_NAMES = {"kinestack": "time", "peak": "memory"}


def fill(page, store):
    """The page with each marked block written anew."""
    left = list(store["labels"])

    def block(match):
        words = match[2].split()
        if words[0] in ("bench", "machines"):
            text = (_bench if words[0] == "bench" else _machines)(store)
        else:
            keys = [key for word in words for key in left if word in key]
            keys = [k for k in keys if not any(w[0] == "-" and w[1:] in k for w in words)]
            left[:] = [key for key in left if key not in keys]
            text = _benchmarks(store, dict.fromkeys(keys), "brief" in words) if keys else ""
        return f"{match[1]}{text}{match[3]}"

    return MARK.sub(block, page)


def cells(row, failed=False):
    """A row's text by column."""
    figures = {name: _shown(*figure) for name, figure in row["figures"].items()}
    peers = "; ".join(f"{name}, {figures.pop(name)}" for name in dict.fromkeys(row["peers"]))
    for name in [name for name in figures if f"peer's {name}" in figures]:
        figures[name] += " ({})".format(figures.pop(f"peer's {name}"))
    verdict = "; ".join(filter(None, [targets(row), "**a check failed**" * failed]))
    own = [figures.pop(name, "") for name in ("kinestack", "ratio", "peak")]
    found = dict(zip(_ORDER, (row["label"], own[0], peers, own[1], verdict, own[2]), strict=True))
    return {name: text for name, text in found.items() if text} | figures


def targets(row):
    """A row's targets, with each miss named."""
    return "; ".join(
        f"{_NAMES.get(name, name)} {sign} {_shown(bound, row['figures'][name][1], exact=True)}"
        + ("" if met else ", **missed**")
        for name, sign, bound, met in row["targets"]
    )


def _shown(value, unit, exact=False):
    if value != value or abs(value) == float("inf"):
        return str(value)
    text = bench.duration(value) if unit == "s" else f"{bench.figure(value)} {unit}".strip()
    return re.sub(r"(\.\d*?)0+\b", r"\1", text).replace(". ", " ").rstrip(".") if exact else text


def _benchmarks(store, keys, brief):
    tests = {key: store["tests"][key] for key in keys if key in store["tests"]}
    daggers, origin = _origin(store, [test["run"] for test in tests.values()])
    rows = []
    for key in keys:
        if key not in tests:
            rows.append({"Job": store["labels"][key], "kinestack": ABSENT})
            continue
        own = [cells(row, tests[key]["failed"]) for row in tests[key]["rows"]]
        for row in own:
            label = store["labels"][key] if len(own) == 1 else row["Job"]
            rows.append(row | {"Job": label + ("" if brief else daggers[tests[key]["run"]])})
    if brief:
        machines = dict.fromkeys(store["runs"][test["run"]]["machine"] for test in tests.values())
        origin = f"\nOn {' and '.join(machines)}.\n" if machines else ""
        return (
            _table(_ORDER[:3], [[row.get(name, "") for name in _ORDER[:3]] for row in rows])
            + origin
        )
    # A figure that most rows have gets a column, and the rest share one.
    extras = list(dict.fromkeys(name for row in rows for name in row if name not in _ORDER))
    common = [name for name in extras if 2 * sum(name in row for row in rows) > len(rows)]
    for row in rows:
        row["Also"] = "; ".join(f"{n} {row[n]}" for n in extras if n in row and n not in common)
    columns = [name for name in (*_ORDER, *common, "Also") if any(row.get(name) for row in rows)]
    heads = [name if name in _ORDER else name[0].upper() + name[1:] for name in columns]
    return _table(heads, [[row.get(name, "") for name in columns] for row in rows]) + origin


def _origin(store, runs):
    """A mark for the rows of each run, and the sentence that explains the marks."""
    newest = sorted(set(runs), reverse=True)
    daggers = {run: f" {'†' * k}" if k else "" for k, run in enumerate(newest)}
    parts = [
        f"{daggers[run] + ' Kept from' if k else 'Measured on'} {store['runs'][run]['machine']}, "
        f"{store['runs'][run]['date'][:16].replace('T', ' ')} UTC."
        for k, run in enumerate(newest)
    ]
    return daggers, f"\n{''.join(parts)}\n" if parts else ""


def _bench(store):
    blocks, kinds = [], set()
    for machine, found in store["bench"].items():
        runs = [entry["run"] for entry in found.values()]
        daggers, origin = _origin(store, runs)
        latest = store["runs"][max(runs)]
        kinds.add(latest["is_cpu"])
        run = {
            "device": "cpu" if latest["is_cpu"] else "cuda",
            "cases": [case for entry in found.values() for case in entry["cases"]],
            "skipped": [{"name": name} for name in CASES if name not in found],
        }
        rows = [
            [f"`{name}`{daggers[found[name]['run']] if name in found else ''}", *rest]
            for name, *rest in bench.rows(run)
        ]
        table = _table([name if "/" in name else name.capitalize() for name in bench.COLUMNS], rows)
        blocks.append(f"**{machine}.** Ceilings: {bench.ceilings(latest)}.\n\n{table}{origin}")
    absent = [kind for is_cpu, kind in ((True, "CPU"), (False, "GPU")) if is_cpu not in kinds]
    return "\n".join([*blocks, *(f"On a {kind}: {ABSENT}.\n" for kind in absent)])


def _machines(store):
    versions = {}
    for run in store["runs"].values():
        versions.setdefault(run["machine"], {}).update(run["versions"])
    rows = [[name, ", ".join(map(" ".join, found.items()))] for name, found in versions.items()]
    return _table(["Machine", "Versions"], rows)


def _table(columns, rows):
    lines = [
        f"| {' | '.join(cell.replace('|', '&#124;') for cell in row)} |" for row in (columns, *rows)
    ]
    return "\n".join([lines[0], "|---" * len(columns) + "|", *lines[1:], ""])
