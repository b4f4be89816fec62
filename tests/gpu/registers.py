"""What ptxas says of each kernel that the cases launch: python -m tests.gpu.registers"""

import argparse
import collections
from unittest import mock

from kinestack_kernels.compiler import cuda
from tests.gpu import cases, nvrtc, standin

ARCHITECTURE = "sm_90"
_REGISTERS, _THREADS = 2**16, 2048
"""What one multiprocessor of that architecture holds."""
_UNIT = 8
"""A thread's registers are handed out so many at a time."""


def builds_of(jobs):
    """For each kernel that the jobs launch, a build for each of its signatures."""
    found, translate = collections.defaultdict(dict), cuda.translate

    def noted(kernel, *signature):
        text, function = translate(kernel, *signature), kernel.function
        name = f"{function.__module__.partition('.')[2]}.{function.__name__}"
        for build in nvrtc.check(function.__name__, text):
            if build.architecture == ARCHITECTURE and not build.wide_indices:
                found[name][text] = build
        return text

    with mock.patch.object(cuda, "translate", noted), standin.installed():
        for job in jobs:
            job()
    return {name: list(builds.values()) for name, builds in found.items()}


def occupancy(registers):
    """The share of a multiprocessor's threads that its registers suffice for, in full blocks."""
    blocks = _REGISTERS // (-(-registers // _UNIT) * _UNIT * cuda.THREADS)
    return min(1, blocks * cuda.THREADS / _THREADS)


def main(arguments=None):
    known = {case.__name__: case for case in cases.CASES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(known)}")
    names = parser.parse_args(arguments).cases or known
    if unknown := set(names) - set(known):
        parser.error(f"no case is called {min(unknown)}; use {', '.join(known)}")
    found = builds_of(known[name] for name in names)
    print("| Kernel | Signatures | Registers (occupancy) | With float64 | Stack | Spilled |")
    print("|" + "---|" * 6)
    for name in sorted(found, key=lambda name: (-_most(found[name], False), name)):
        builds = found[name]
        cells = (
            len(builds),
            *(f"{n} ({occupancy(n):.0%})" if (n := _most(builds, wide)) else "" for wide in (0, 1)),
            max(build.stack_bytes for build in builds),
            max(build.spilled_bytes for build in builds),
        )
        print(f"| `{name}` | {' | '.join(map(str, cells))} |")


def _most(builds, wide):
    """The most registers among the builds that use float64, or among those that do not."""
    return max((b.registers for b in builds if bool(b.float64_instructions) == wide), default=0)


if __name__ == "__main__":
    main()
