"""Reads a run and its cases back."""

import tempfile

import pandas as pd
from mlflow.entities import Run

from puelvis.core.errors import InputError, brief
from puelvis.io.files import check_format
from puelvis.tracking.run import FORMAT
from puelvis.tracking.store import STORE_ERRORS, Store

CASES = "cases.parquet"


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
