"""The command that trains one model."""

from pathlib import Path
from typing import Annotated

from typer import Option

from puelvis.cli.flags import AsJson, DatasetPath, emit, with_settings
from puelvis.core.settings import Hardware, Protocol, Settings
from puelvis.io.options import TableOptions

_HEADLINE = ("cases", "auc", "recall_at_10", "ndcg_at_10", "wrong_user_auc")


@with_settings()
def train(
    dataset: DatasetPath,
    settings: Settings,
    protocol: Protocol,
    table_options: TableOptions,
    hardware: Hardware,
    out: Annotated[Path | None, Option(help="Save the model in this folder.")] = None,
    all_data: Annotated[
        bool, Option("--all-data", help="Refit on every photo, and skip the test.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """One tracked run: fit a model, score it on test, and save it."""
    from puelvis.api.training import train

    if done := train(
        dataset, settings, protocol, table_options, hardware, all_data=all_data, out=out
    ):
        job, outcome = done
        result = {"run_id": outcome.run_id, "run": job.name, "epochs": outcome.epochs}
        if as_json:
            about = {"synthetic": job.dataset.synthetic, "settings": job.params}
            emit(
                as_json,
                result | about | {"metrics": outcome.metrics, "diagnostics": outcome.diagnostics},
            )
        else:
            headline = (
                {name: outcome.metrics[name] for name in _HEADLINE} if outcome.metrics else {}
            )
            emit(as_json, result | headline | ({"saved": out} if out else {}))


COMMANDS = [train]
