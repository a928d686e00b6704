"""Runs the real command in real processes."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import urllib3

ROOT = Path(__file__).parents[1]
PUELVIS = (sys.executable, "-m", "puelvis")


class Process:
    def __init__(self, *arguments, program=PUELVIS, **environment):
        self._out, self._err = (
            Path(tempfile.mkdtemp(dir=".")).resolve() / name for name in ("out", "err")
        )
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        with self._out.open("w") as out, self._err.open("w") as err:
            self.popen = subprocess.Popen(
                [*map(str, program), *map(str, arguments)],
                stdout=out,
                stderr=err,
                env=os.environ | {"OMP_NUM_THREADS": "1", "PATH": path} | environment,
                start_new_session=True,
            )

    @property
    def err(self):
        return self._err.read_text()

    @property
    def out(self):
        return self._out.read_text()

    def until(self, condition):
        deadline = time.monotonic() + 300
        while not condition():
            assert self.popen.poll() is None, self.err
            assert time.monotonic() < deadline, self.err
            time.sleep(0.01)
        return self

    def wait(self):
        return self.popen.wait(600)

    def json(self):
        assert self.wait() == 0, self.err
        return json.loads(self.out)

    def kill(self):
        """End it with all that it started."""
        with suppress(ProcessLookupError):
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.wait()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def answers(url):
    with suppress(urllib3.exceptions.HTTPError):
        return urllib3.request("GET", url, retries=False, timeout=5).status == 200
    return False


def has_checkpoint(phase):
    return lambda: any(Path("mlruns/work").glob(f"*/{phase}.safetensors"))
