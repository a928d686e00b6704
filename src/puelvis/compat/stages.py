"""The stages that give a model of format 1 or 2 the answers that it had."""

from typing import Any

from puelvis.site.picks.stages import default_stages

_FORMAT_2: dict[str, dict[str, Any]] = {
    "near_duplicates": {"detail_reach": 1e6},
    "personal": {
        "default": 0.5,
        "suits_well": 2.0,
        "suits_well_per_doubling": 2.0,
        "straight_from": 8.0,
        "standardises_prior": True,
    },
    "history": {"liked_weight": 0.0},
    "typicality": {
        "weight": 1.0,
        "full_from_authors": 0,
        "beside_appeal": 1.0,
        "beside_appeal_from_authors": 1,
    },
    "appeal": {"weight": 0.0},
    "boost": {"weight": 1.0},
    "recency": {"weight": 1.0, "max_half_lives": 6.0},
    "last": {"person_above": 1.0},
    "variety": {
        "default": 0.5,
        "repeat_cost": 2 / 3,
        "cluster_repeats": 2,
        "rises_until": 8,
        "max_repeats": 12,
    },
}


def old_stages(has_projection: bool) -> tuple[dict[str, Any], ...]:
    """A model without a projection was trained by version 0.1, whatever its format."""
    stages = {s["stage"]: s | _FORMAT_2.get(s["stage"], {}) for s in default_stages()}
    if not has_projection:
        stages["typicality"] = {"stage": "crowd", "weight": 1.0}
        stages["variety"]["default"] = 0.0
    return tuple(stages.values())
