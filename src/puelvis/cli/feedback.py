"""The commands that measure a saved model, and teach it from feedback."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from puelvis.cli.flags import AsJson, ModelOrUri, emit, keywords, with_settings
from puelvis.core.errors import InputError
from puelvis.io.options import TableOptions

log = logging.getLogger(__name__)

_FEEDBACK = "A table of marks, choices, impressions or totals, or the folder of `serve --log`."


@with_settings()
def learn(
    model: ModelOrUri,
    table_options: TableOptions,
    feedback: Annotated[Path | None, Argument(help=_FEEDBACK)] = None,
    name: Annotated[str, Option(help="Feedback of the same name is replaced.")] = "feedback",
    undo: Annotated[bool, Option("--undo", help="Forget the feedback of this name.")] = False,
    as_json: AsJson = False,
) -> None:
    """Teach a saved model the site's taste, from marks, choices or clicks."""
    from puelvis.api import feedback as api

    learnt = api.learn(model, feedback, name=name, undo=undo, **keywords(table_options))
    emit(as_json, learnt.figures(), str(learnt))


@with_settings()
def evaluate(
    model: ModelOrUri,
    table_options: TableOptions,
    dataset: Annotated[
        Path | None, Argument(help="A dataset. With --feedback, only --against needs it.")
    ] = None,
    feedback: Annotated[Path | None, Option(help=_FEEDBACK)] = None,
    against: Annotated[
        list[str] | None,
        Option(help="Compare with the dataset's column, whose largest is the cover. Repeatable."),
    ] = None,
    baseline: Annotated[str | None, Option(help="Compare with this other model.")] = None,
    max_loss: Annotated[
        float | None,
        Option(
            min=0,
            max=1,
            help="End with status 3 unless the model is shown to lose at most this share, such as "
            "0.05, to the baseline, or else to the first column or a random choice.",
        ),
    ] = None,
    out: Annotated[Path | None, Option(help="Write the answer as an HTML page.")] = None,
    track: Annotated[bool, Option(help="Log the figures on feedback to MLflow.")] = True,
    min_user_photos: Annotated[
        int, Option(min=0, help="Count only users of whom the model has so many photos.")
    ] = 1,
    min_candidates: Annotated[
        int, Option(min=1, help="Count only cases with so many candidates.")
    ] = 2,
    as_json: AsJson = False,
) -> None:
    """Hold a saved model against feedback, or score it on a dataset's unseen photos."""
    from puelvis.api import feedback as api
    from puelvis.site.evaluation.assessment import Assessment, label

    if max_loss is not None and feedback is None:
        raise InputError("--max-loss needs --feedback.")
    found = api.evaluate(
        model,
        dataset,
        feedback=feedback,
        against=against or (),
        baseline=baseline,
        out=out,
        track=track,
        min_user_photos=min_user_photos,
        min_candidates=min_candidates,
        **keywords(table_options),
    )
    emit(as_json, found.figures(), str(found))
    if max_loss is not None and isinstance(found, Assessment) and not found.is_not_worse(max_loss):
        log.error(f"The model may be over {100 * max_loss:g}% worse than {label(found.rival)}.")
        raise Exit(3)


COMMANDS = [learn, evaluate]
