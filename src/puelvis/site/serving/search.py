"""The routes that list what the model holds. None of them lists a hidden photo."""

from typing import Annotated, Any

from fastapi import FastAPI, Query, Request
from pydantic import BaseModel, Field

from puelvis.core.errors import UnknownError
from puelvis.data.triads import is_placeholder
from puelvis.encoders.words import knows_words
from puelvis.site.serving import limits, schemas
from puelvis.site.serving.live import Names, Owner
from puelvis.site.serving.reading import unknown_in_query
from puelvis.site.serving.schemas import refusals
from puelvis.site.serving.state import AppState

Limit = Annotated[int, Field(ge=1, le=limits.MAX_K, description="How many to list.")]


class Search(BaseModel):
    q: str = Field("", max_length=200, description="A part of the id or name, in any case.")
    limit: Limit = 20
    offset: int = Field(0, ge=0, le=10**9, description="How many to pass over first.")
    random: bool = Field(False, description="Draw them. Those with more photos come more often.")


def add_routes(app: FastAPI, state: AppState) -> None:
    async def found(kind: str, names: Names, search: Search, request: Request) -> dict[str, Any]:
        def look() -> tuple[list[Owner], int]:
            text = search.q.strip()
            owners = names.find(text, at_random=search.random)
            listed = owners or names.spelt_like(text, search.limit)
            return listed[search.offset : search.offset + search.limit], len(owners)

        listed, total = await state.admission.lists.run(look)
        return {
            kind: [{"id": owner.id, "photos": owner.photos} for owner in listed],
            "total": total,
            "warnings": unknown_in_query(request, Search.model_fields),
        }

    @app.get("/items", response_model=schemas.Items, responses=refusals(401, 422, 503))
    async def items(search: Annotated[Search, Query()], request: Request) -> Any:
        """Find items. Those with the most photos come first."""
        served = state.live.current
        answer = await found("items", served.items, search, request)
        for item in answer["items"]:
            item["name"] = served.index.item_name(item["id"])
        return answer

    @app.get("/users", response_model=schemas.Users, responses=refusals(401, 422, 503))
    async def users(search: Annotated[Search, Query()], request: Request) -> Any:
        """Find users. Those with the most photos come first."""
        return await found("users", state.live.current.users, search, request)

    @app.get("/users/photos", response_model=schemas.Listing, responses=refusals(401, 404, 422))
    async def own_photos(user: str, request: Request, limit: Limit = 20) -> Any:
        """Some of a user's own photos, spread over their items."""
        served = state.live.current
        if served.index.user_number(user) < 0 or is_placeholder(user):
            raise UnknownError(f"The model has no user {user[:200]!r}.")
        own = list(filter(served.is_shown, served.index.photos_of(user)))
        count = min(limit, len(own))
        photos = [served.describe(own[n * len(own) // count]) for n in range(count)]
        warnings = unknown_in_query(request, ("user", "limit"))
        return {"photos": photos, "total": len(own), "warnings": warnings}

    @app.get("/photos", response_model=schemas.Listing, responses=refusals(401, 422))
    async def photos(
        request: Request, photo: Annotated[tuple[str, ...], Query(max_length=limits.MAX_K)] = ()
    ) -> Any:
        """The URLs and credits of some photos. Those that are unknown or hidden are left out."""
        served = state.live.current
        shown = [served.describe(one) for one in dict.fromkeys(photo) if served.is_shown(one)]
        warnings = unknown_in_query(request, ("photo",))
        return {"photos": shown, "total": len(shown), "warnings": warnings}

    @app.get("/topics", response_model=schemas.Topics, responses=refusals(401))
    async def topics() -> Any:
        """What `query` may be."""
        explainer = state.live.current.explainer
        return {"topics": explainer.topics, "words": knows_words(explainer.encoder)}
