"""The command that trains one model."""

from pathlib import Path
from typing import Annotated

from typer import Option

from puelvis.cli.flags import AsJson, DatasetPath, emit, keywords, with_settings
from puelvis.core.settings import Hardware, Protocol, Settings
from puelvis.io.options import TableOptions
from puelvis.site.model.policy import Policy


@with_settings()
def train(
    dataset: DatasetPath,
    settings: Settings,
    protocol: Protocol,
    table_options: TableOptions,
    hardware: Hardware,
    policy: Policy,
    out: Annotated[Path | None, Option(help="Save the model in this folder.")] = None,
    all_data: Annotated[
        bool, Option("--all-data", help="Refit on every photo, and skip the test.")
    ] = False,
    from_: Annotated[
        str | None,
        Option("--from", help="Go on from this model: a folder, or models:/NAME@ALIAS."),
    ] = None,
    register: Annotated[
        str | None, Option(help="Add the model to MLflow's registry, as NAME or NAME@ALIAS.")
    ] = None,
    restore: Annotated[
        bool, Option("--restore", help="Bring back what was taken down from the older model.")
    ] = False,
    track: Annotated[bool, Option(help="Record an MLflow run, and keep checkpoints.")] = True,
    as_json: AsJson = False,
) -> None:
    """One run: fit a model, score it on test, and save it."""
    from puelvis.api.training import train

    given = keywords(settings, protocol, table_options, hardware, policy)
    result = train(
        dataset,
        out=out,
        all_data=all_data,
        from_=from_,
        register=register,
        restore=restore,
        track=track,
        **given,
    )
    if hardware.is_follower:
        return
    about: dict[str, object] = {
        "run_id": result.run_id,
        "run": result.name,
        "epochs": result.epochs,
    }
    if as_json:
        about |= {
            "synthetic": result.job.dataset.synthetic,
            "settings": result.settings,
            "metrics": result.metrics or None,
            "intervals": result.intervals.to_dict("index"),
            "diagnostics": result.diagnostics,
        }
    elif result.metrics:
        about["cases"] = result.metrics["cases"]
        for name, row in result.intervals.to_dict("index").items():
            about[name] = "{mean:.4f} [{low:.4f}, {high:.4f}]".format(**row)
        about["wrong_user_auc"] = result.metrics["wrong_user_auc"]
    places = {"saved": out and str(out), "registered": result.registered}
    emit(as_json, about | {name: place for name, place in places.items() if place})


COMMANDS = [train]
