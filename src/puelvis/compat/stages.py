"""The stages of older saved models, frozen, so that new defaults never change their picks."""

from collections.abc import Mapping
from typing import Any

_FORMAT_2: dict[str, dict[str, Any]] = {
    "moderation": {},
    "exclude": {},
    "near_duplicates": {"detail_reach": 1e6},
    "copies": {},
    "personal": {
        "weight": 1.0,
        "default": 0.5,
        "suits_well": 2.0,
        "suits_well_per_doubling": 2.0,
        "straight_from": 8.0,
        "standardises_prior": True,
    },
    "history": {
        "weight": 44.0,
        "liked_weight": 0.0,
        "doubt": 3.0,
        "threshold": 1.5,
        "beside_query": 0.25,
    },
    "query": {"weight": 10.0, "slack": 0.25},
    "shape": {"weight": 4.0},
    "feedback": {"weight": 1.0},
    "appeal": {"weight": 0.0},
    "typicality": {
        "weight": 1.0,
        "full_from_authors": 0,
        "beside_appeal": 1.0,
        "beside_appeal_from_authors": 1,
    },
    "boost": {"weight": 1.0},
    "recency": {"weight": 1.0, "max_half_lives": 6.0},
    "last": {"person_above": 1.0, "match_above": 0.9},
    "pins": {},
    "fallback": {},
    "page_variety": {"cost": 72.0, "first_cards": 2.0, "repeats_above": 0.05},
    "explore": {"uncertainty": 1.5, "uniform_share": 0.3},
    "variety": {
        "default": 0.5,
        "repeat_cost": 2 / 3,
        "cluster_repeats": 2,
        "rises_until": 8,
        "max_repeats": 12,
    },
    "reason": {},
    "size": {},
}
"""Formats 1 and 2 did not store their stages."""
_ADDED_IN_FORMAT_4: dict[str, dict[str, Any]] = {
    "history": {"by_support": False},
    "query": {"likely_only": False},
    "typicality": {"known_for_weight": 0.0},
    "last": {"small_below": 0.0, "text_above": 1.0, "obeys_query": False},
    "reason": {"only_if_alike": False},
}
"""For each setting that came later, the value under which a model picks as it did."""
_VERSION_0_1: dict[str, dict[str, Any]] = {
    "copies": {"reads_all_photos": False},
    "personal": {"replaces_prior": True, "max_history": 2**31},
}
_RUN_EARLIER = {"typicality": "personal", "crowd": "personal", "query": "history"}
"""These stages now run before another. That changes no score, since their parts are summed."""


def upgrade_stages(manifest: Mapping[str, Any]) -> tuple[dict[str, Any], ...]:
    """Return a stored model's stages, with every setting that today's code reads."""
    if int(manifest.get("format", 1)) >= 4:
        return tuple(manifest["stages"])
    stored = manifest.get("stages") or _unstored_stages(bool(manifest.get("space")))
    names = [stage["stage"] for stage in stored]
    added = _ADDED_IN_FORMAT_4 | (_VERSION_0_1 if "crowd" in names else {})

    def position(stage: Mapping[str, Any]) -> float:
        name = stage["stage"]
        return names.index(_RUN_EARLIER[name]) - 0.5 if name in _RUN_EARLIER else names.index(name)

    return tuple(added.get(stage["stage"], {}) | stage for stage in sorted(stored, key=position))


def _unstored_stages(has_projection: bool) -> list[dict[str, Any]]:
    """A model without a projection was trained by version 0.1, whatever its format."""
    stages = {name: {"stage": name, **settings} for name, settings in _FORMAT_2.items()}
    if not has_projection:
        stages["typicality"] = {"stage": "crowd", "weight": 1.0}
        stages["variety"]["default"] = 0.0
    return list(stages.values())
