"""The authorship AUC of the order that a user is shown."""

from dataclasses import replace

import numpy as np

import puelvis
from puelvis.site.picks.pipeline import precompute

LEAST_OTHERS = 9


class Authorship:
    """Finds each test photo in its author's own list, among other users' training photos.

    Nobody is shown their own photo, so test photos go under another name.
    """

    def __init__(self, result: puelvis.Result, items: list[str] | None = None) -> None:
        catalogue = result.model.catalogue
        is_test, authors = ~catalogue["in_history"], catalogue["author"]
        renamed = catalogue.assign(author=authors.mask(is_test, "?" + authors))
        self.explainer = puelvis.Explainer(precompute(replace(result.model, catalogue=renamed)))
        tests = catalogue[is_test if items is None else is_test & catalogue["item"].isin(items)]
        seen = dict(list(catalogue[~is_test].groupby("item")))
        self.cases = []
        for photo, item, user in tests[["photo", "item", "author"]].to_numpy():
            others = seen[item]["photo"][seen[item]["author"] != user].tolist()
            if len(others) >= LEAST_OTHERS:
                self.cases.append((user, item, {"among": [photo, *others]}))

    def auc(self, **options: float) -> float:
        """A photo that its list leaves out, as a near-duplicate, comes last."""
        found = []
        for user, item, own in self.cases:
            photo, *others = own["among"]
            picks = self.explainer.explain(user, item, len(others) + 1, **own, **options)
            shown = [pick.photo for pick in picks]
            above = shown.index(photo) if photo in shown else (len(shown) + len(others)) / 2
            found.append(1 - above / len(others))
        return float(np.mean(found))
