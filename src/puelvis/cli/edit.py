"""The commands that change a saved model, or which version is served."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from puelvis.cli.flags import (
    AsJson,
    DatasetPath,
    PhotoFolder,
    Weights,
    emit,
    keywords,
    with_settings,
)
from puelvis.io.options import TableOptions
from puelvis.site.model.policy import Policy

Model = Annotated[
    str, Argument(help="A folder that `train --out` saved, models:/NAME or models:/NAME@ALIAS.")
]
Photos = Annotated[list[str], Argument(help="The photos' ids, or their URLs.")]
Examples = Annotated[
    list[str] | None, Argument(help="About a dozen examples: catalogue ids, or files.")
]
Keep = Annotated[list[str] | None, Option(help="Counter-examples: photos of another kind.")]
Text = Annotated[
    list[str] | None, Option(help="Words for the kind of photo, under the encoder siglip.")
]
Undo = Annotated[bool, Option("--undo", help="Take that decision back.")]


@with_settings()
def update(
    model: Model,
    dataset: DatasetPath,
    table_options: TableOptions,
    policy: Policy,
    restore: Annotated[
        bool, Option("--restore", help="Bring back what was taken down, too.")
    ] = False,
    sync: Annotated[bool, Option("--sync", help="Also drop what has left the table.")] = False,
    as_json: AsJson = False,
) -> None:
    """Give a saved model a dataset's new and changed photos, or a policy, without retraining."""
    from puelvis.api.edit import update

    done = update(model, dataset, restore=restore, sync=sync, **keywords(table_options, policy))
    causes = {} if as_json else done.pop("new_hidden_by")
    emit(as_json, done)
    for cause, count in causes.items():
        print(f"Of the new photos, {cause} hides {count:,}.")


def remove_photo(model: Model, photos: Photos, undo: Undo = False, as_json: AsJson = False) -> None:
    """Take photos down from a saved model. They stay down when it is trained again."""
    from puelvis.api.edit import remove_photo

    emit(as_json, remove_photo(model, photos, undo=undo))


def forget_user(
    model: Model,
    users: Annotated[list[str], Argument(help="The users' ids.")],
    undo: Undo = False,
    log: Annotated[
        Path | None, Option(help="A folder of `serve --log`, to erase them from as well.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Remove users from a saved model, with their photos, vector, feedback and clicks."""
    from puelvis.api.edit import forget_user

    emit(as_json, forget_user(model, users, undo=undo, log=log))


def avoid(
    model: Model,
    name: Annotated[str, Option(help="What to call the rule. An existing one is taught more.")],
    photos: Examples = None,
    keep: Keep = None,
    text: Text = None,
    soft: Annotated[
        bool | None, Option("--soft/--hard", help="Put such photos last, and hide none.")
    ] = None,
    undo: Undo = False,
    out: Annotated[
        Path | None,
        Option(help="The sheet of what lies on each side.", show_default="avoid-NAME.html"),
    ] = None,
    moved_to: PhotoFolder = None,
    weights: Weights = None,
    check: Annotated[
        str | None, Option(help="A page's code for its model. Another model is refused.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Never show photos like these. The rule covers later photos, and outlives a retraining."""
    from puelvis.api.edit import avoid

    done = avoid(
        model,
        photos or (),
        name=name,
        keep=keep or (),
        text=text or (),
        soft=soft,
        undo=undo,
        out=out,
        moved_to=moved_to,
        weights=weights,
        check=check,
    )
    if undo:
        return emit(as_json, done)
    count, does = (done["demoted"], "puts last") if "demoted" in done else (done["hidden"], "hides")
    said = f"The rule {name!r} {does} {count:,} of {done['photos']:,} photos "
    said += f"({count / done['photos']:.1%})."
    said += f" {done['sheet']} shows both sides of its line." if done["sheet"] else ""
    return emit(as_json, done, said)


def topic(
    model: Model,
    name: Annotated[str, Option(help="What to call the topic. An existing one is taught more.")],
    photos: Examples = None,
    keep: Keep = None,
    text: Text = None,
    undo: Undo = False,
    weights: Weights = None,
    as_json: AsJson = False,
) -> None:
    """Teach a topic, such as desserts, that a request can ask for with --query."""
    from puelvis.api.edit import topic

    given = {"keep": keep or (), "text": text or ()}
    done = topic(model, photos or (), name=name, undo=undo, weights=weights, **given)
    said = "The topic {name!r} is deleted." if undo else _MATCHES
    emit(as_json, done, said.format_map(done))


_MATCHES = "The topic {name!r} matches {matching:,} of {photos:,} photos, of {items:,} items."


def pin(model: Model, photos: Photos, undo: Undo = False, as_json: AsJson = False) -> None:
    """Make each photo the cover of its item, for everybody."""
    from puelvis.api.edit import pin

    emit(as_json, pin(model, photos, undo=undo))


def promote(
    model: Annotated[str, Argument(help="models:/NAME/VERSION, or models:/NAME@ALIAS.")],
    alias: Annotated[str, Option(help="The alias that servers follow.")],
    as_json: AsJson = False,
) -> None:
    """Point an alias at a registered version, which switches or rolls back its servers."""
    from puelvis.api.edit import promote

    moved = promote(model, alias)
    emit(as_json, moved, "{alias} is {version}.".format_map(moved))


COMMANDS = [update, remove_photo, forget_user, avoid, topic, pin, promote]
