"""What each benchmark case asks of a card, as the stand-in counts it: python -m tests.gpu.counts"""

import argparse
import collections
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import kinestack as ks
from kinestack.bench import work
from kinestack.bench.cases import CASES
from tests.gpu import standin

SHAPE = 128, 64, 64
_PACKAGE = Path(ks.__file__).parent
_PLUMBING = "backend/", "execution/tile.py", "execution/context.py"


class Counts(NamedTuple):
    launches: int
    calls: int
    waits: int
    uploads: int
    uploaded_bytes: int
    downloads: int
    downloaded_bytes: int
    float64_operations: int
    given_bytes: int
    """The input, which must go up once if it is on the host."""
    result_bytes: int
    """What must then come down."""


def warm(name, stack):
    """A case's call. It has run once, so the filters that last between calls are on the card."""
    call = CASES[name](stack, device="cuda")
    call()
    return call


def counted(card, name, stack):
    call = warm(name, stack)
    card.reset()
    result = call()
    totals = [getattr(card, field) for field in Counts._fields[2:-2]]
    given, both = (work.of(name, stack, call, value).bytes for value in (None, result))
    return Counts(len(card.launches), len(card.calls), *totals, given, both - given)


@contextmanager
def traced(card):
    """Gives a counter of (line of kinestack, event) for all that the card is asked in the block."""
    events = collections.Counter()

    def note(event):
        frame, line = sys._getframe(), "?"
        while frame := frame.f_back:
            path = Path(frame.f_code.co_filename)
            if path.is_relative_to(_PACKAGE):
                line = f"{path.relative_to(_PACKAGE).as_posix()}:{frame.f_lineno}"
                if not line.startswith(_PLUMBING):
                    break
        events[line, event] += 1

    with mock.patch.object(card, "listener", note):
        yield events


def _table(card, names, stack):
    print(
        "| Case | Launches | Array calls | Waits | Uploads | kB up | Downloads | kB down ", end=""
    )
    print("| Million float64 | From the host: kB up (least) | kB down (least) |\n|" + "---|" * 11)
    for name in names:
        there, here = counted(card, name, card.xp.asarray(stack)), counted(card, name, stack)
        cells = (
            *there[:4],
            _kb(there.uploaded_bytes),
            there.downloads,
            _kb(there.downloaded_bytes),
            f"{there.float64_operations / 1e6:,.1f}",
            f"{_kb(here.uploaded_bytes)} ({_kb(here.given_bytes)})",
            f"{_kb(here.downloaded_bytes)} ({_kb(here.result_bytes)})",
        )
        print(f"| `{name}` | {' | '.join(map(str, cells))} |", flush=True)


def _lines(card, names, stack):
    for name in names:
        call, by_line = warm(name, card.xp.asarray(stack)), collections.defaultdict(list)
        with traced(card) as events:
            call()
        for (line, event), count in events.items():
            by_line[line].append(event if count == 1 else f"{count} × {event}")
        print(name, *(f"  {at:30} {', '.join(seen)}" for at, seen in by_line.items()), sep="\n")


def _kb(size):
    return f"{size / 1000:,.0f}"


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}")
    parser.add_argument("--shape", type=int, nargs=3, default=SHAPE, metavar=("T", "H", "W"))
    parser.add_argument("--dtype", default="uint8", help="the stack's type")
    parser.add_argument("--lines", action="store_true", help="list the events by line of source")
    options = parser.parse_args(arguments)
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no case is called {min(unknown)}; use {', '.join(CASES)}")
    stack = ks.simulate.drying_coin(tuple(options.shape), device="cpu").stack.astype(options.dtype)
    with standin.installed() as card:
        (_lines if options.lines else _table)(card, options.cases or CASES, stack)


if __name__ == "__main__":
    main()
