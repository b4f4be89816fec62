"""Check 1: NVRTC compiles a kernel's CUDA text to cubins, and ptxas says what they cost."""

import functools
import json
import re
from pathlib import Path
from typing import NamedTuple

import cupy
from cupy_backends.cuda.libs import nvrtc

from kinestack_kernels.compiler import cuda
from tests.gpu import tools

SERVERS = "sm_80", "sm_90"
WORKSTATIONS = "sm_75", "sm_86", "sm_120"
_WIDE_ON = "sm_90"
# CuPy adds the two in the middle to every compilation, in a function that also needs a card.
_OPTIONS = (*cuda.OPTIONS, "-ftz=true", "--device-as-default-execution-space", "--ptxas-options=-v")
_BODY = "namespace generated"
_COSTS = re.compile(
    r"entry function '(\w+)'.*?(\d+) bytes stack frame, (\d+) bytes spill stores.*?"
    r"Used (\d+) registers",
    re.DOTALL,
)
_RECIPE = Path(__file__).read_text()


class CompileError(AssertionError):
    """A kernel does not compile, or compiles to something that would be slow on a card."""


class Build(NamedTuple):
    """What one entry point became on one architecture."""

    architecture: str
    wide_indices: bool
    registers: int
    stack_bytes: int
    spilled_bytes: int
    float64_instructions: int


def check(name, code, architectures=SERVERS):
    """Compile the entry point `name` of `code`, and refuse spills and stray float64."""
    builds = [build for each in architectures for build in _builds(name, code, each)]
    signature = re.search(rf"__global__ void {name}\(.*\)", code)[0]
    for build in builds:
        where = f"{signature} on {build.architecture}"
        if build.spilled_bytes:
            raise CompileError(f"{where} spills {build.spilled_bytes} bytes of registers")
        if build.float64_instructions and "double" not in signature:
            raise CompileError(
                f"{where} takes no float64, yet has {build.float64_instructions} such instructions"
            )
    return builds


@functools.cache
def toolchain():
    """The versions that a build depends on. Raises if NVRTC is missing."""
    return cupy.__version__, nvrtc.getVersion()


def _builds(name, code, architecture):
    if architecture == _WIDE_ON:
        # Arrays above 2 GiB get 64-bit indices. That variant rides along in one compilation.
        wide = re.sub(
            r"(CArray<.+?, \d+, \w+), true>(?! \w+ = _shared)",
            r"\1, false>",
            code[code.index(_BODY) :],
        )
        wide = wide.replace(f"__global__ void {name}(", f"__global__ void {name}_wide(")
        code = f"{code}\nnamespace wide {{\n{wide}\n}}"
    path = tools.cached(
        ".json",
        (code, architecture, _OPTIONS, toolchain(), _RECIPE),
        lambda path: path.write_text(json.dumps(_compile(name, code, architecture))),
    )
    return [Build(*fields) for fields in json.loads(path.read_text())]


def _compile(name, code, architecture):
    options = (*_OPTIONS, f"-arch={architecture}")
    program = nvrtc.createProgram(code, "kernel.cu", (), ())
    try:
        nvrtc.compileProgram(program, options)
        log, ptx = nvrtc.getProgramLog(program), nvrtc.getPTX(program).decode()
        assert nvrtc.getCUBIN(program).startswith(b"\x7fELF")
    except nvrtc.NVRTCError:
        log = nvrtc.getProgramLog(program)
        raise CompileError(f"NVRTC rejects {name} for {architecture}:\n{log}") from None
    finally:
        nvrtc.destroyProgram(program)

    float64 = len(re.findall(r"^\s*(?:@\S+\s+)?[a-z][\w.]*\.f64\b", ptx, re.MULTILINE))
    costs = _COSTS.findall(log)
    assert len(costs) == code.count("__global__"), f"cannot read the log of ptxas:\n{log}"
    return [
        Build(architecture, entry != name, int(registers), int(stack), int(spilled), float64)
        for entry, stack, spilled, registers in costs
    ]
