"""Step 2, filter: which candidates a list may hold at all."""

import numpy as np

from puelvis.core.arrays import BoolArray
from puelvis.picks.query import Candidates, Query


def allowed(candidates: Candidates, query: Query, is_shown: BoolArray | None) -> BoolArray:
    """`is_shown` has the verdict of the site's rules and policy per photo, if they hide any.

    Whatever shares a shot with one of the user's own photos, or with an excluded one, is out too.
    """
    is_out = candidates.is_real ^ candidates.is_others
    if len(query.exclude):
        is_out |= np.isin(candidates.photos, query.exclude) & candidates.is_real
    is_allowed = candidates.is_others.copy()
    if np.count_nonzero(is_out):
        shot = candidates.groups[2]
        lists, places = is_out.nonzero()
        is_shot_out = np.zeros((len(shot), shot.max() + 1), bool)
        is_shot_out[lists, shot[lists, places]] = True
        is_allowed &= ~is_shot_out[np.arange(len(shot))[:, None], shot]
    if query.among is not None:
        is_allowed &= np.isin(candidates.photos, query.among)
    if is_shown is not None:
        is_allowed &= is_shown[candidates.photos]
    return is_allowed
