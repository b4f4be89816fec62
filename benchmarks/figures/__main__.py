"""Rewrite the manual's figures: python -m benchmarks.figures [RUN.json …]

Each file is from ``pytest benchmarks --benchmark-json`` or from ``kinestack bench``, run anywhere.
Rows that none of them measured keep their figures from saved.json, or say that they have none.
"""

import argparse
import json
from pathlib import Path

from benchmarks.figures import catalogue, store, tables
from kinestack.bench.cases import CASES

SAVED = Path(__file__).with_name("saved.json")
PAGES = [catalogue.FOLDER.parent / name for name in ("README.md", "docs/performance.md")]


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.figures", description=__doc__)
    parser.add_argument("runs", nargs="*", type=Path, metavar="RUN.json")
    parser.add_argument("--fresh", action="store_true", help="keep no earlier figure")
    given = parser.parse_args()
    saved = store.empty() if given.fresh else json.loads(SAVED.read_bytes())
    for path in given.runs:
        try:
            store.add(saved, json.loads(path.read_bytes()))
        except (OSError, ValueError) as error:
            parser.error(f"{path}: {error}")
    store.prune(saved, catalogue.collect(), CASES)
    texts = {page: tables.fill(page.read_text("utf-8"), saved) for page in PAGES}
    for path, text in (texts | {SAVED: _by_lines(saved, 2) + "\n"}).items():
        path.write_text(text, "utf-8")
    for key in saved["labels"]:
        if key not in saved["tests"]:
            print(f"{tables.ABSENT}: {key}")
    print(f"{len(saved['tests'])} of {len(saved['labels'])} benchmarks have figures")


def _by_lines(value, depth):
    """JSON with a line for each benchmark, so that a diff shows which were measured."""
    if not depth:
        return json.dumps(value, ensure_ascii=False)
    lines = (f"{_by_lines(key, 0)}: {_by_lines(item, depth - 1)}" for key, item in value.items())
    return "{\n" + ",\n".join(lines) + "\n}"


if __name__ == "__main__":
    main()
