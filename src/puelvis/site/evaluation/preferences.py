"""Compares policies by how often they order two photos of one item as people did."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from puelvis.core.arrays import FloatArray, IntArray
from puelvis.site.evaluation import agreement
from puelvis.site.evaluation.agreement import Preferences
from puelvis.site.evaluation.assessment import Assessment, rounded

_WORTH_KNOWING = 0.05


def pairs_of(
    rows: pd.DataFrame, group: IntArray, photo: IntArray, loser: IntArray | None
) -> Preferences:
    """Pair marks within their groups, or else choices, each of which has a `loser`."""
    if loser is None:
        return agreement.pairs_of_marks(photo, group, rows["value"].to_numpy(float))
    return agreement.pairs_of_choices(photo, loser, rows["count"].to_numpy(float))


def compare_orders(pairs: Preferences, hits: Mapping[str, FloatArray]) -> Assessment:
    """`hits` says how each policy did on each pair. The first is "model", the second its rival."""
    policies = {name: agreement.agreement(pairs, right) for name, right in hits.items()}
    others = [name for name in hits if name != "model"]
    gaps = {name: agreement.gain(pairs, hits["model"], hits[name]) for name in others}
    gap, count, more = gaps[others[0]], len(pairs.better), None
    notes: tuple[str, ...] = ()
    margin = (gap.high - gap.low) / 2
    if gap.low < 0 < gap.high and margin > _WORTH_KNOWING:
        times = (1.4 * margin / max(abs(gap.value), _WORTH_KNOWING)) ** 2
        more = rounded(count * (times - 1))
        notes = (f"The feedback is too small to tell: it needs about {more:,} more pairs.",)
    counted = {"pairs": count, "photos": len(np.union1d(*pairs))}
    method = "the share of pairs ordered as people did"
    return Assessment("agreement", policies, gaps, counted, method, notes=notes, more_needed=more)
