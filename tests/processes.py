"""Runs the real command in real processes."""

import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
import urllib3

ROOT = Path(__file__).parents[1]
PUELVIS = (sys.executable, "-m", "puelvis")
_PRELOADED = [
    "puelvis.cli.main",
    "puelvis.studies.search",
    "puelvis.tracking.run",
    "mlflow.store.tracking.sqlalchemy_store",
    "torch._dynamo",
    "processes",
]


class Process:
    def __init__(self, *arguments, program=PUELVIS, **environment):
        self._out, self._err = _new_files()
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


class Forked(Process):
    """The command in a real process, forked from one that has paid for the imports already."""

    def __init__(self, *arguments, **environment):
        self._out, self._err = _new_files()
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(_PRELOADED)
        given = ([*map(str, arguments)], os.environ | environment, self._out, self._err)
        self._process = context.Process(target=_run_command, args=given)
        self._process.start()
        self.popen = SimpleNamespace(
            pid=self._process.pid,
            poll=lambda: self._process.exitcode,
            wait=lambda timeout=None: self._process.join(timeout) or self._process.exitcode,
            send_signal=lambda number: os.kill(self._process.pid, number),
        )


def _run_command(arguments, environment, out, err):
    import torch

    from puelvis.cli.main import main

    os.setsid()
    torch.set_num_threads(1)
    os.environ.clear()
    os.environ.update(environment)
    os.dup2(os.open(out, os.O_WRONLY), 1)
    os.dup2(os.open(err, os.O_WRONLY), 2)
    main(arguments)


def _new_files():
    folder = Path(tempfile.mkdtemp(dir=".")).resolve()
    for name in ("out", "err"):
        (folder / name).touch()
    return folder / "out", folder / "err"


@pytest.fixture
def fork():
    """As `start`, for a command that need not be a new interpreter."""
    started = []

    def launch(*arguments, **environment):
        started.append(Forked(*arguments, OMP_NUM_THREADS="1", **environment))
        return started[-1]

    yield launch
    for process in started:
        process.kill()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def answers(url):
    with suppress(urllib3.exceptions.HTTPError):
        return urllib3.request("GET", url, retries=False, timeout=5).status == 200
    return False


def has_checkpoint(phase):
    return lambda: any(Path("mlruns/work").glob(f"*/{phase}.safetensors"))
