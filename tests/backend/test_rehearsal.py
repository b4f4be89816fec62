from contextlib import nullcontext

import numba

from kinestack.backend import host, rehearsal


def test_a_rehearsal_starts_only_once_something_is_compiled(monkeypatch):
    started, twice = [], numba.njit(lambda x: 2 * x)
    monkeypatch.setattr(rehearsal, "running", lambda *call: nullcontext(started.append(call)))
    monkeypatch.setattr(host, "cores", lambda: 2)
    twice(1)
    with rehearsal.when_cold(print, 7):
        assert (twice(2), started) == (4, [])
        assert (twice(2.0), twice(1j), started) == (4, 2j, [(print, 7)])
