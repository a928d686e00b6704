"""The routes behind /review, where editors choose between two covers of an item."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Body, FastAPI

from puelvis.core.errors import InputError, UnknownError
from puelvis.io.output import quoted
from puelvis.site.edits.sources import is_registered
from puelvis.site.feedback.review import next_pair
from puelvis.site.serving.live import Served
from puelvis.site.serving.state import AppState

_ASPECT = "4:3"
Id = Annotated[str, Body(embed=True, min_length=1, max_length=64)]
Photo = Annotated[str, Body()]
Skipped = Annotated[list[tuple[str, str]], Body(embed=True, max_length=1000)]


def add_routes(app: FastAPI, state: AppState) -> None:
    """The middleware lets only the token's holder in here, and no other site's page."""
    options, choices = state.options, state.choices
    router = APIRouter(prefix="/review", include_in_schema=False)
    model = options.model if is_registered(options.model) else str(Path(options.model).absolute())
    command = f"puelvis learn {quoted(model)} {quoted(str(choices.path))} --name editors"

    def progress(rows: list[dict[str, Any]]) -> dict[str, Any]:
        agreed = sum(row["agreed"] for row in rows)
        return {"choices": len(rows), "agreed": agreed, "command": command}

    def pair_after(served: Served, skip: list[tuple[str, str]]) -> dict[str, Any]:
        rows = choices.read()
        pair = next_pair(served.model, [(row["winner"], row["loser"]) for row in rows], skip)
        shown = pair and {
            "item": pair.item,
            "item_name": served.index.item_name(pair.item),
            "left": served.describe(pair.left, _ASPECT),
            "right": served.describe(pair.right, _ASPECT),
        }
        return progress(rows) | {"pair": shown}

    @router.post("/pair")
    async def pair(skip: Skipped) -> Any:
        return await state.admission.lists.run(partial(pair_after, state.live.current, skip))

    @router.post("/choose")
    async def choose(id: Id, winner: Photo, loser: Photo) -> Any:
        agreed = _agrees(state.live.current, winner, loser)
        work = partial(choices.add, id, winner, loser, agreed=agreed)
        return progress(await state.admission.lists.run(work))

    @router.post("/undo")
    async def undo(id: Id) -> Any:
        return progress(await state.admission.lists.run(partial(choices.remove, id)))

    app.include_router(router)


def _agrees(served: Served, winner: str, loser: str) -> bool:
    """Whether a visitor sees the winner first. The model has not yet learnt from this choice."""
    first, second = served.index.find(winner), served.index.find(loser)
    if not (first and first.shown and second and second.shown):
        raise UnknownError("One of those photos is no longer shown, so the choice was left out.")
    if first.item != second.item or winner == loser:
        raise InputError("A choice is between two photos of one item.")
    return served.explainer.explain("", first.item, 1, among=[winner, loser])[0].photo == winner
