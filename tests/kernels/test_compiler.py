import platform
import re

import numpy as np
import pytest

from kinestack import backend
from kinestack_kernels import sorting
from kinestack_kernels.compiler import Array, Static, kernel, lane, lanes, registers, unroll
from tests.processes import run_python


@kernel
def powers(group: int, values: Array, out: Array, count: Static, negate: Static) -> None:
    held = registers()
    for x in range(lane.x, values.shape[1], lanes.x):
        held[0] = values[group, x]
        for k in unroll(range(1, count)):
            held[k] = held[k - 1] * held[0]
        if negate:
            out[group, x] = -held[count - 1]
        else:
            out[group, x] = held[count - 1]


@kernel
def leaves_early(group: int, out: Array) -> None:
    if group == 0:
        return
    out[group] = 1


@pytest.mark.parametrize(("count", "negate"), [(1, False), (3, True)])
def test_static_arguments_specialise_a_kernel(device, count, negate):
    values = np.arange(600, dtype=np.float32).reshape(2, 300) / 16
    chosen = backend.choose(device)
    out = chosen.empty(values.shape, np.float32)
    chosen.launch(powers, 2, 300, chosen.put(values), out, count, negate)
    np.testing.assert_allclose(backend.to_host(out), (-1) ** negate * values**count, rtol=1e-6)


def test_an_early_return_is_refused():
    with pytest.raises(SyntaxError, match="returns early"):
        backend.choose("cpu").launch(leaves_early, 2, 1, np.zeros(2))


def test_the_disk_cache_notices_a_changed_helper_or_constant(tmp_path):
    (tmp_path / "user.py").write_text(
        "from kinestack_kernels.compiler import kernel\n"
        "from parts import STEP, change\n"
        "@kernel\n"
        "def fill(group, out):\n"
        "    out[group] = change(STEP)\n"
    )
    code = """if True:
        import sys; sys.path.insert(0, sys.argv[1]); sys.dont_write_bytecode = True
        import numpy as np, user
        from kinestack_kernels.compiler import cpu
        out = np.zeros(1, int)
        cpu.launch(user.fill, 0, 1, (out,))
        print(out[0], len(cpu.compiled(user.fill, ()).stats.cache_hits))
    """
    printed = []
    for step, sign in [(3, "+"), (3, "+"), (3, "*"), (4, "*")]:
        (tmp_path / "parts.py").write_text(
            "from kinestack_kernels.compiler import helper\n"
            f"STEP = {step}\n@helper\ndef change(a):\n    return a {sign} a\n"
        )
        printed.append(run_python(code, tmp_path))
    assert printed == ["6 0", "6 1", "9 0", "16 0"]


def test_the_disk_cache_notices_a_changed_function_that_is_unrolled(tmp_path):
    (tmp_path / "user.py").write_text(
        "from kinestack_kernels.compiler import kernel, unroll\n"
        "from parts import terms\n"
        "@kernel\n"
        "def fill(group, out):\n"
        "    for term in unroll(terms(2)):\n"
        "        out[group] += term\n"
    )
    code = """if True:
        import sys; sys.path.insert(0, sys.argv[1]); sys.dont_write_bytecode = True
        import numpy as np, user
        from kinestack_kernels.compiler import cpu
        cpu.launch(user.fill, 0, 1, (out := np.zeros(1, int),))
        print(out[0])
    """
    for last in (5, 7):
        (tmp_path / "parts.py").write_text(
            f"def terms(n):\n    return [n, *terms(n - 1)] if n else [{last}]\n"
        )
        assert run_python(code, tmp_path) == str(3 + last)


def test_every_kernel_is_looked_up_under_the_same_name_in_each_process():
    code = """if True:
        import importlib, pkgutil, kinestack_kernels as package
        from kinestack_kernels.compiler import Kernel, cpu
        for found in pkgutil.walk_packages(package.__path__, "kinestack_kernels."):
            if ".compiler" not in found.name:
                for name, value in vars(importlib.import_module(found.name)).items():
                    if type(value) is Kernel and not value.cooperates:  # The CPU runs no others.
                        print(name, cpu._fingerprint(value.function))
    """
    first, second = (run_python(code, PYTHONHASHSEED=seed).splitlines() for seed in "12")
    assert first == second and len(first) > 50


def test_the_disk_cache_never_gives_code_for_other_types(tmp_path):
    code = """if True:
        import numpy as np
        from kinestack_kernels import products
        from kinestack_kernels.compiler import cpu
        for kind in ("f4", "f8"):
            total = np.zeros((2, 2))
            cpu.launch(products.add_lower_triangle, 0, 2, (np.full((2, 2), 3, kind), total))
            print(total.sum())
    """
    assert run_python(code, NUMBA_CACHE_DIR=str(tmp_path)).split() == ["9.0", "9.0"]
    # As two processes leave it that compiled one type each at the same moment.
    first, second = sorted(tmp_path.rglob("*.nbc"))
    first.write_bytes(second.read_bytes())
    assert run_python(code, NUMBA_CACHE_DIR=str(tmp_path)).split() == ["9.0", "9.0"]


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="reads x86 assembly")
def test_a_lane_loop_over_many_rows_becomes_simd_code(tmp_path):
    code = """if True:
        import numpy as np
        from kinestack_kernels import sorting
        from kinestack_kernels.compiler import cpu
        tile, total = np.zeros((33, 1, 64), "f4"), np.zeros((1, 64), "f4")
        arguments = tile, sorting.network(32), np.float32(np.inf), total, np.float32
        cpu.launch(sorting.pair_differences, 0, 1, arguments)
        print(*cpu.compiled(sorting.pair_differences, arguments[4:]).inspect_asm().values())
    """
    assembly = run_python(code, NUMBA_CACHE_DIR=str(tmp_path))
    assert len(re.findall(r"(min|cmp\w+)ps", assembly)) >= sum(map(len, sorting.COMPARATORS))
