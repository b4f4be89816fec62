"""What a command leaves behind when it is ended from outside."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from kinestack import files
from tests.processes import environment

WRITER = """if True:
    import sys, time
    from pathlib import Path
    from kinestack import cli, files
    from kinestack.app.registry import VERBS
    from kinestack.verbs import Verb

    def stall(job):
        with files.atomic("out/a.h5") as file:
            for path in (job.output.path("half.npy"), file):
                path.write_text("half")
            print("writing", flush=True)
            time.sleep(100)

    VERBS.append(Verb("stall", "", run="__main__:stall", inputs=(), pages={"": ""}))
    sys.exit(cli.program())
"""


@contextmanager
def writer():
    words = [sys.executable, "-c", WRITER, "stall", "-o", "out"]
    with subprocess.Popen(words, env=environment(), stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "writing\n"
            yield process
        finally:
            process.kill()


def hidden():
    return sorted(Path("out").glob(".*"))


def test_the_next_run_removes_what_a_killed_one_left_and_spares_a_live_one(kinestack, stack):
    with writer():
        left = hidden()
        files.sweep(Path("out"))
        assert hidden() == left and len(left) == 4
    assert hidden() == left
    Path("out/.partial-notes").write_text("not ours")
    kinestack("convert", "s.h5", "-o", "out/s.npy")
    assert hidden() == [Path("out/.partial-notes")]


def test_another_machine_gets_a_week(kinestack, monkeypatch):
    with writer():
        pass
    monkeypatch.setattr(files.platform, "node", lambda: "another machine")
    files.sweep(Path("out"))
    assert len(hidden()) == 4
    for path in hidden():
        os.utime(path, (0, path.stat().st_mtime - 8 * 86400))
    files.sweep(Path("out"))
    assert hidden() == []


@pytest.mark.skipif(sys.platform == "win32", reason="Windows ends a process at once")
def test_a_polite_signal_leaves_nothing(kinestack):
    with writer() as process:
        process.terminate()
        assert process.wait() == 128 + signal.SIGTERM
    assert not Path("out").exists()


def test_a_kill_while_files_move_in_leaves_nothing_after_a_sweep():
    script = """if True:
        import os
        from pathlib import Path
        from kinestack import manifest
        from kinestack.output import Output

        manifest.write = lambda *_: os._exit(9)
        with (output := Output(Path("out"))).staged():
            output.path("a.npy").write_text("whole")
    """
    done = subprocess.run([sys.executable, "-c", script], env=environment(), check=False)
    assert done.returncode == 9 and Path("out", files.FOLDER_LOCK) in hidden()
    assert all(path.name.startswith(files.PARTIAL) for path in hidden())
    files.sweep(Path("out"))
    assert not hidden()


def test_a_sweep_leaves_the_lock_of_a_live_run(tmp_path):
    with files.locked(tmp_path / files.FOLDER_LOCK):
        files.sweep(tmp_path)
        assert (tmp_path / files.FOLDER_LOCK).exists()
