"""The routes that list ids."""

from functools import partial
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request
from pydantic import BaseModel, Field

from puelvis.core.errors import UnknownError
from puelvis.serving import limits, schemas
from puelvis.serving.answers import credit
from puelvis.serving.names import Names
from puelvis.serving.openapi import refusals
from puelvis.serving.reading import unknown_parameters
from puelvis.serving.site import Site

Limit = Annotated[int, Field(ge=1, le=limits.MAX_K, description="How many to list.")]


class Search(BaseModel):
    q: str = Field("", max_length=200, description="A part of the id, in any case.")
    limit: Limit = 20
    random: bool = Field(False, description="Draw them, in proportion to their photos.")


def add_routes(app: FastAPI, site: Site) -> None:
    async def found(kind: str, names: Names, search: Search, request: Request) -> dict[str, Any]:
        work = partial(names.find, search.q, search.limit, at_random=search.random)
        photos, total = await site.room.long_work.run(work)
        return {
            kind: [{"id": name, "photos": count} for name, count in photos.items()],
            "total": total,
            "warnings": unknown_parameters(request, Search.model_fields),
        }

    @app.get("/items", response_model=schemas.Items, responses=refusals(401, 422, 503))
    async def items(search: Annotated[Search, Query()], request: Request) -> Any:
        """Find items. Those with the most photos come first."""
        return await found("items", site.live.current.items, search, request)

    @app.get("/users", response_model=schemas.Users, responses=refusals(401, 422, 503))
    async def users(search: Annotated[Search, Query()], request: Request) -> Any:
        """Find users. Those with the most photos come first."""
        return await found("users", site.live.current.users, search, request)

    @app.get("/users/photos", response_model=schemas.OwnPhotos, responses=refusals(401, 404, 422))
    async def own_photos(user: str, request: Request, limit: Limit = 20) -> Any:
        """Some of a user's own photos, spread over their items."""
        served = site.live.current
        if served.index.user_number(user) < 0:
            raise UnknownError(f"The model has no user {user[:200]!r}.")
        own = served.index.photos_of(user)
        count = min(limit, len(own))
        spread = (own[n * len(own) // count] for n in range(count))
        listed = {photo: served.index.find(photo) for photo in spread}
        photos = [
            {"photo": p, "item": found.item, "url": site.links.url(p), "credit": credit(served, p)}
            for p, found in listed.items()
            if found and found.shown
        ]
        warnings = unknown_parameters(request, ("user", "limit"))
        return {"photos": photos, "total": len(own), "warnings": warnings}
