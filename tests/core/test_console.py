"""How a command ends."""

import signal
import subprocess
import sys
import threading

import pytest

from puelvis.core import threads
from puelvis.core.console import check_interrupted, raise_on_signals, stopping_is_normal

FULL_DISK = """
import resource, signal, sys
from pathlib import Path
import pandas as pd
from puelvis.core.console import guarded
from puelvis.io.output import write_table
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
for rows, name in [(1, "x.xlsx"), (2000, "x.xlsx"), (2000, "x.csv"), (2000, "x.parquet")]:
    assert guarded(lambda: write_table(pd.DataFrame({"rank": range(rows)}), Path(name))) == 1
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_full_disk_ends_in_one_line_and_leaves_no_file(tmp_path):
    ran = subprocess.run([sys.executable, "-B", "-c", FULL_DISK], capture_output=True, text=True)
    assert [line.partition(":")[0] for line in ran.stderr.splitlines()] == ["error"] * 4
    assert (ran.returncode, list(tmp_path.iterdir())) == (0, [])


@pytest.mark.usefixtures("cli")  # Which puts the signals' handlers back.
def test_a_signal_is_a_servers_normal_end():
    raise_on_signals()
    with stopping_is_normal():
        signal.raise_signal(signal.SIGTERM)
        pytest.fail("The signal did not end the block.")
    check_interrupted()


def test_a_repeated_step_outlives_its_errors(monkeypatch, caplog):
    monkeypatch.setattr(threads, "_AFTER_A_FAILURE", 0.01)
    failures, done = [OSError("The disk is full")] * 3, threading.Event()

    def step():
        if failures:
            raise failures.pop()
        done.set()
        return True

    with threads.repeated(step, 0.01):
        assert done.wait(30)
    assert caplog.text.count("The disk is full") == 1
