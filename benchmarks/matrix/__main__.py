"""Time functions and commands over shapes, types and sources, and rank them: docs/benchmarks.md."""

import argparse
import contextlib
import fnmatch
import itertools
import json
import math
import re
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.matrix import cells, jobs
from kinestack import backend
from kinestack.bench.tables import aligned, duration, figure

FEATURES = [*jobs.FUNCTIONS, *(f"kinestack {name}" for name in jobs.COMMANDS)]
AXES = {"shapes": cells.SHAPES, "dtypes": cells.DTYPES, "sources": cells.SOURCES}


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m benchmarks.matrix", description=__doc__)
    parser.add_argument("--jobs", help="patterns of names; all functions by default")
    for name, values in AXES.items():
        parser.add_argument(f"--{name}", help=f"a list, or all; {values[0]} by default")
    parser.add_argument("--all", action="store_true", help="everything that is not selected")
    parser.add_argument("--cold", action="store_true", help="also time new processes")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--minutes", type=float, default=math.inf, help="then start nothing new")
    parser.add_argument("--top", type=int, default=40, help="the rows of each ranking")
    parser.add_argument("--list", action="store_true", help="print what can be selected")
    parser.add_argument("-o", "--out", type=Path, help="a .jsonl file to append to and resume from")
    given = parser.parse_args(arguments)
    if given.list:
        for name, values in {"jobs": FEATURES, **AXES, "no job for": jobs.uncovered()}.items():
            print(f"{name}: {', '.join(values)}\n")
        return
    device = backend.choose(given.device)
    plan = [cell for cell in _plan(given, parser.error) if cell.exists(device)]
    _rank(_run(plan, device, given), given.top)


def _plan(given, refuse):
    chosen = []
    for name, values in AXES.items():
        text = getattr(given, name) or ("all" if given.all else values[0])
        chosen.append(values if text == "all" else text.split(","))
        for value in chosen[-1]:
            if value not in values and not (
                name == "shapes" and re.fullmatch(r"\d+x\d+x\d+", value)
            ):
                refuse(f"--{name} has {value!r}; use {', '.join(values)}")
    names = FEATURES if given.all else list(jobs.FUNCTIONS)
    if given.jobs:
        matches = [fnmatch.filter(FEATURES, pattern) for pattern in given.jobs.split(",")]
        if not all(matches):
            refuse(f"a pattern in {given.jobs!r} matches no job; see --list")
        names = dict.fromkeys(itertools.chain(*matches))
    return itertools.starmap(cells.Cell, itertools.product(*chosen, names))


def _run(plan, device, given):
    out = given.out and given.out.absolute()
    lines = out.read_text().splitlines() if out and out.exists() else []
    rows = {(*row["cell"], row["device"]): row for row in map(json.loads, lines)}
    end = time.monotonic() + 60 * given.minutes
    left = [cell for cell in plan if (*cell, device.name) not in rows]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for done, cell in enumerate(left):
            if time.monotonic() > end:
                print(f"out of time, with {len(left) - done} cells not measured", file=sys.stderr)
                break
            print(f"{done + 1}/{len(left)}", *cell, file=sys.stderr)
            try:
                found = cells.measure(cell, device, given.cold)
            except Exception as error:  # One refusal must not end hours of measuring.
                found = {"error": " ".join(f"{type(error).__name__}: {error}".split())[:200]}
            if found is not None:
                row = rows[*cell, device.name] = {"cell": cell, "device": device.name} | found
                if out:
                    out.parent.mkdir(parents=True, exist_ok=True)
                    with out.open("a") as file:
                        print(json.dumps(row), file=file)
    return list(rows.values())


def _rank(rows, top):
    timed = [row for row in rows if "seconds" in row]
    with_peers = [row for row in timed if "peer" in row]
    for title, ranked in {
        "the peer": sorted(with_peers, key=lambda row: row["peer_seconds"] / row["seconds"]),
        "the ceiling": sorted(timed, key=lambda row: row["ceiling_share"]),
    }.items():
        head = ["job", "input", "peer", "warm", "against peer", "of ceiling", "cold", "uncompiled"]
        print(f"\nFurthest from {title}, of {len(ranked)}")
        print(*aligned([head, *map(_texts, ranked[:top])], 3), sep="\n")
    for row in rows:
        if "error" in row:
            print("not measured:", *row["cell"], "-", row["error"])


def _texts(row):
    *where, job = row["cell"]
    ratio = figure(row["peer_seconds"] / row["seconds"]) if "peer" in row else "-"
    cold = (duration(row[k]) if k in row else "-" for k in ("cold_seconds", "uncompiled_seconds"))
    return [
        *(job, " ".join([*where, row["device"]]), row.get("peer", "-"), duration(row["seconds"])),
        *(ratio, f"{figure(100 * row['ceiling_share'], 2)}%", *cold),
    ]


if __name__ == "__main__":
    main()
