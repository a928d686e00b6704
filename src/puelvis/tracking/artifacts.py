"""Packs a saved model for mlflow.pyfunc, and reads a run's cases back."""

import shutil
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path

import mlflow
import pandas as pd
from mlflow.entities import Run
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

from puelvis import __version__
from puelvis.core.errors import InputError, brief
from puelvis.io.files import check_format
from puelvis.tracking.run import FORMAT
from puelvis.tracking.store import STORE_ERRORS, Store

CASES = "cases.parquet"
_PAIR = [ColSpec("string", "user"), ColSpec("string", "item")]
_PICK = [
    ColSpec("long", "rank"),
    ColSpec("string", "photo"),
    ColSpec("double", "score"),
    ColSpec("boolean", "personalised"),
]


def pack_model(saved: Path, out: Path) -> None:
    # MLflow records the path of the code, which should not be that of the installation.
    code = shutil.copy(Path(__file__).with_name("pyfunc_model.py"), saved.parent)
    warnings.filterwarnings("ignore", "(?s).*An input example was not provided")
    mlflow.pyfunc.save_model(
        str(out),
        python_model=str(code),
        artifacts={"explainer": str(saved)},
        signature=ModelSignature(
            Schema([*_PAIR]), Schema([*_PAIR, *_PICK]), ParamSchema([ParamSpec("k", "long", 3)])
        ),
        pip_requirements=[f"pu-elvis=={__version__}", f"mlflow=={version('mlflow')}"],
    )


def get_run(store: Store, run_id: str) -> Run:
    try:
        run = store.client.get_run(run_id)
    except STORE_ERRORS as error:
        raise InputError(
            f"Cannot read the run {run_id!r}: {brief(error)} `puelvis ui` lists the runs."
        ) from error
    check_run_format(run)
    return run


def check_run_format(run: Run) -> None:
    check_format(
        {"format": run.data.tags.get("puelvis.format", 1)}, FORMAT, f"The run {run.info.run_id}"
    )


def read_cases(store: Store, run: Run) -> pd.DataFrame:
    check_run_format(run)
    with tempfile.TemporaryDirectory() as folder:
        try:
            return pd.read_parquet(store.client.download_artifacts(run.info.run_id, CASES, folder))
        except (*STORE_ERRORS, ValueError) as error:
            raise InputError(
                f"The run {run.info.run_id} has no readable {CASES}. Only a finished run that "
                "scored test cases has one."
            ) from error
