"""The functions that change a saved model. Each takes a folder, or an address of the registry."""

from collections.abc import Iterable
from os import PathLike
from typing import Annotated, Any

from puelvis.api.command import Flag, with_options
from puelvis.core.console import Summary, as_lines
from puelvis.core.errors import InputError, log, some
from puelvis.core.settings import as_list, sort_keywords
from puelvis.data.dataset import Dataset
from puelvis.data.folder import load_dataset
from puelvis.io.files import StrPath, as_path, optional_path
from puelvis.io.ids import as_text
from puelvis.io.tables import TableOptions
from puelvis.site.edits import decisions
from puelvis.site.edits import update as updating
from puelvis.site.edits.sources import Model, is_registered, load_model
from puelvis.site.model.model import Policy
from puelvis.site.moderation.apply import check_rules, verdicts

Ids = str | int | PathLike[str] | Iterable[str | int | PathLike[str]]
"""One id, or several."""


@with_options(TableOptions, Policy)
def update(
    model: Model,
    dataset: Dataset | StrPath,
    *,
    restore: bool = False,
    sync: bool = False,
    max_removed: float = 0.2,
    **options: Any,
) -> dict[str, Any]:
    """Give a saved model a dataset's new and changed photos, or a policy, without retraining.

    Args:
        model: A folder, or a `models:/` address. There the result becomes the next version, and an
            alias in the address moves to it. Mere verdicts of `show_if` make no version.
        dataset: A dataset's folder or table. From Python, also a `Dataset`.
        restore: Bring back what was taken down, too.
        sync: Also drop what has left the table.
        max_removed: Refuse a --sync that would drop more than this share of the photos.
        **options: The policy, such as `show_if`, and the flags for reading a table.

    Returns:
        How many `photos` and `items` it has; how many photos were `added`, `removed` and `changed`,
        and are `hidden`; `new_hidden_by`, a count for each cause; and any version `registered`.
    """
    table_options, policy = sort_keywords(options, TableOptions, Policy)
    data = load_dataset(dataset, table_options)
    done = updating.update(model, data, policy, restore=restore, sync=sync, max_removed=max_removed)
    lines = [as_lines({name: value for name, value in done.items() if name != "new_hidden_by"})]
    for cause, count in done["new_hidden_by"].items():
        lines.append(f"Of the new photos, {cause} hides {count:,}.")
    return Summary(done, "\n".join(lines))


def remove_photo(model: Model, photos: Ids, *, undo: bool = False) -> dict[str, int]:
    """Take photos down. They stay down after a retraining or a rollback, as do copies of them.

    Args:
        model: A folder, or a `models:/` address. There it holds for every version of the name.
        photos: Their ids, their addresses, or the `url` that a server gave.
        undo: Let them in again. A folder gets them back with its next `update`.

    Returns:
        How many `photos` and `items` are left and how many were `removed`, or else `restored`.
    """
    if undo:
        return _lifted(model, decisions.lift_takedowns(model, photos=_listed(photos, "photo")))
    done = decisions.remove_photos(model, _listed(photos, "photo"))
    log.info("The dataset, and any gallery or export made earlier, still hold these photos.")
    return done


def forget_user(
    model: Model, users: Ids, *, undo: bool = False, log: StrPath | None = None
) -> dict[str, int]:
    """Erase users' ids, photos, vectors, feedback and logged clicks, and keep their later ones out.

    Args:
        model: A folder, or a `models:/` address. There it rewrites every version of the name.
        users: Their ids. A visitor who never uploaded can be forgotten too.
        undo: Let their photos in again. Their feedback and clicks are gone for good.
        log: A folder of `serve --log`. Those that this model was served with here are known.

    Returns:
        As `remove_photo` does. Where there are any, also the rows of `feedback`, the logged
        `impressions` and the editors' `choices` that were erased, and the `versions` rewritten.
    """
    if undo:
        return _lifted(model, decisions.lift_takedowns(model, users=_listed(users, "user")))
    if log and not as_path(log).is_dir():
        raise InputError(f"--log {log} is no folder. Nothing was changed.")
    from puelvis.site.edits.forgetting import forget

    return forget(model, _listed(users, "user"), [as_path(log)] if log else [])


def avoid(
    model: Model,
    photos: Ids = (),
    *,
    name: str,
    keep: Ids = (),
    text: str | Iterable[str] = (),
    soft: Annotated[bool | None, Flag("--soft/--hard")] = None,
    undo: bool = False,
    out: StrPath | None = None,
    moved_to: Annotated[StrPath | None, Flag("--photos")] = None,
    weights: StrPath | None = None,
    check: str | None = None,
) -> dict[str, Any]:
    """Never show photos like these. The rule covers later photos, and outlives a retraining.

    Args:
        model: A folder, or a `models:/` address. There it holds for every version of the name.
        photos: About ten examples: ids of the catalogue, or files.
        name: What to call the rule. One that exists is taught more.
        keep: Counter-examples, which may be shown.
        text: Words for the kind of photo, such as "a menu", where the encoder knows words.
        soft: Put such photos last, and hide none. A rule stays soft or hard until told otherwise.
        undo: Lift the rule.
        out: The sheet that shows both sides of its line; avoid-NAME.html by default.
        moved_to: Where the photos' paths start, if they have moved.
        weights: A local file of the encoder's weights.
        check: A page's code for its model. Any other model is refused.

    Returns:
        How many of the `photos` the rule has `hidden` or `demoted`, and the `sheet` if written.
    """
    from puelvis.site.pages.html import check_model
    from puelvis.site.pages.sheet import lift_sheet, sheet_path, write_sheet

    check_model(as_path(model) if not is_registered(model) else str(model), check)
    if undo:
        before, after = decisions.decide(model, lambda m: m.record.with_named("rule", name, None))
        lift_sheet(optional_path(out), name, str(model))
        were, are = (int(each.catalogue["avoided"].sum()) for each in (before, after))
        return {"name": name, "restored": were - are, "hidden": are}
    given = _listed(photos), _listed(keep), _listed(text)
    if not any(given) and soft is None:
        raise InputError("Give example photos or --text, or else --undo.")
    sheet = sheet_path(optional_path(out), name, str(model))
    local = optional_path(weights)
    after = decisions.teach(model, "rule", name, *given, soft=soft, weights=local)[1]
    rule, found = after.record.rules[name], verdicts(after, name)
    caught = int(found["hides"].sum())
    emptied = (found["hides"] | found["otherwise_hidden"]).groupby(found["item"]).all()
    emptied &= found["hides"].groupby(found["item"]).any()
    if not rule.soft and len(items := emptied.index[emptied]):
        log.warning(
            f"Nothing is left to show for {len(items):,} of the items ({some(items)}). With "
            "--soft, the rule would only put these photos last."
        )
    is_written = write_sheet(sheet, name, after, found, str(model), optional_path(moved_to))
    done = {
        "name": name,
        **({"hidden": 0, "demoted": caught} if rule.soft else {"hidden": caught}),
        "photos": len(found),
        "sheet": str(sheet) if is_written else None,
    }
    said = f"The rule {name!r} {'puts last' if rule.soft else 'hides'} {caught:,} of "
    said += f"{len(found):,} photos ({caught / len(found):.1%})."
    return Summary(done, said + (f" {sheet} shows both sides of its line." if is_written else ""))


def topic(
    model: Model,
    photos: Ids = (),
    *,
    name: str,
    keep: Ids = (),
    text: str | Iterable[str] = (),
    undo: bool = False,
    weights: StrPath | None = None,
) -> dict[str, Any]:
    """Teach a topic, such as "desserts", that a request can give as its `query`.

    Args:
        model: A folder, or a `models:/` address. There it holds for every version of the name.
        photos: About a dozen examples: ids of the catalogue, or files.
        name: What to call the topic. One that exists is taught more.
        keep: Counter-examples, which are not of the topic.
        text: Words for it, such as "cakes and ice cream", where the encoder knows words.
        undo: Delete the topic.
        weights: A local file of the encoder's weights.

    Returns:
        How many of the `photos` are `matching`, and of how many `items`.
    """
    if undo:
        decisions.decide(model, lambda before: before.record.with_named("topic", name, None))
        return Summary({"name": name, "undone": True}, f"The topic {name!r} is deleted.")
    if not any(given := (_listed(photos), _listed(keep), _listed(text))):
        raise InputError("Give example photos or --text, or else --undo.")
    after = decisions.teach(model, "topic", name, *given, weights=optional_path(weights))[1]
    items = after.catalogue["item"][after.margins(after.topics[name]) >= 0]
    done = {"matching": len(items), "items": items.nunique(), "photos": len(after.catalogue)}
    said = "matches {matching:,} of {photos:,} photos, in {items:,} of the items".format_map(done)
    return Summary({"name": name, **done}, f"The topic {name!r} {said}.")


def pin(model: Model, photos: Ids, *, undo: bool = False) -> dict[str, int]:
    """Make each photo the cover of its item, for everybody. Moderation outranks a pin.

    Args:
        model: A folder, or a `models:/` address. There it holds for every version of the name.
        photos: Their ids. Of an item's pins, the latest comes first.
        undo: Take the pins out.

    Returns:
        How many photos are now `pinned`, and of how many `items`.
    """
    catalogue = decisions.pin(model, _listed(photos, "photo"), undo=undo).catalogue
    items = catalogue["item"][catalogue["pinned"] > 0]
    return {"pinned": len(items), "items": items.nunique()}


def promote(model: str, alias: Annotated[str, Flag("--alias")]) -> dict[str, str]:
    """Point an alias at a registered version, which switches or rolls back its servers.

    Args:
        model: "models:/NAME/VERSION", or "models:/NAME@ALIAS".
        alias: The alias that servers follow.

    Returns:
        The addresses of the `alias` and of the `version`.
    """
    from puelvis.site.registry.versions import Registry

    registry = Registry()
    check_rules(load_model((version := registry.resolve(str(model))).uri))
    registry.set_alias(version, alias)
    address = f"models:/{version.name}@{alias}"
    return Summary({"alias": address, "version": version.uri}, f"{address} is {version.uri}.")


def _listed(ids: Ids | None, needed: str = "") -> list[str]:
    found = [str(one) if isinstance(one, PathLike) else as_text(one) for one in as_list(ids)]
    if needed and not found:
        raise InputError(f"Name at least one {needed}.")
    return found


def _lifted(model: Model, count: int) -> dict[str, int]:
    which = "A version that lacks the photos" if is_registered(model) else "The model"
    log.info(f"{which} gets them back with the next `update` or training.")
    return {"restored": count}
