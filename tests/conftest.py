import json
import os
import shutil
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import puelvis.tracking  # noqa: F401 (sets MLflow's environment before any test imports it)
from puelvis.cli.main import main
from puelvis.data.folder import load_dataset
from puelvis.data.synthetic import synthesise

# Results differ between devices, so a GPU takes part only where it is asked for.
if not os.environ.get("PUELVIS_TEST_GPU"):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
torch.set_num_threads(1)
settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """No test may touch the developer's runs."""
    monkeypatch.chdir(tmp_path)
    for name in ("MLFLOW_TRACKING_URI", "PUELVIS_STORAGE", "PUELVIS_TOKEN"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("PUELVIS_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("PUELVIS_TEST_DATA does not name the folder of real photo sets")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def city_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cities") / "town"
    synthesise(folder, "gijon", 0.06, pictures=True)
    return folder


@pytest.fixture(scope="session")
def city(city_folder):
    return load_dataset(city_folder)


@pytest.fixture(scope="session")
def _empty_database(tmp_path_factory):
    from mlflow import MlflowClient

    path = tmp_path_factory.mktemp("template") / "mlflow.db"
    MlflowClient(f"sqlite:///{path}").search_experiments()
    return path


@pytest.fixture
def store(_empty_database, tmp_path):
    """The working folder's MLflow store. Copying a database is far quicker than creating one."""
    from puelvis.tracking.store import Store

    (tmp_path / "mlruns").mkdir(exist_ok=True)
    shutil.copy(_empty_database, tmp_path / "mlruns")
    return Store()


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def refused(self, *words):
        assert self.status == 2, self.err
        assert "Traceback" not in self.err
        for word in words:
            assert word in self.err
        return True


@pytest.fixture
def cli(capsys):
    """Run a command in this process."""
    import logging

    log = logging.getLogger("puelvis")
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return Ran(ended.value.code, *capsys.readouterr())

    yield run
    log.handlers, log.propagate = [], True
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture(scope="session")
def saved_models(city, tmp_path_factory):
    """Return a function from a model's name to the folder of one trained on the small city."""
    from builders import save_model

    home = tmp_path_factory.mktemp("models")
    return lambda name: (
        home / name if (home / name).exists() else save_model(city, name, home / name)
    )


@pytest.fixture
def start():
    """Start a process, which ends with the test at the latest."""
    from processes import Process

    started = []

    def launch(*arguments, **options):
        started.append(Process(*arguments, **options))
        return started[-1]

    yield launch
    for process in started:
        process.kill()
