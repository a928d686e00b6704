"""Leaves out what the caller does not want."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from puelvis.core.config import Config
from puelvis.site.picks.filters.near_duplicates import with_duplicates
from puelvis.site.picks.request import AS_IDS
from puelvis.site.picks.stage import Filter

if TYPE_CHECKING:
    from puelvis.site.picks.candidates import Candidates


class Exclude(Filter):
    name = "exclude"

    class Options(Config):
        exclude: Annotated[list[str], AS_IDS] = Field(
            [],
            description="Photos not to return, nor their near-duplicates.",
            json_schema_extra={"max_items": 10_000},
        )
        among: Annotated[list[str] | None, AS_IDS] = Field(
            None, description="The only photos to return.", json_schema_extra={"max_items": 10_000}
        )

    def filter(self, candidates: Candidates) -> None:
        request, is_wanted = candidates.request, candidates.is_wanted
        if "exclude" in request.names:
            is_out = np.isin(candidates.photos, request.photos("exclude")) & candidates.is_real
            is_wanted = is_wanted & ~with_duplicates(candidates, is_out)
        if "among" in request.names:
            is_wanted = is_wanted & np.isin(candidates.photos, request.photos("among"))
        candidates.is_wanted = candidates.is_allowed = is_wanted
