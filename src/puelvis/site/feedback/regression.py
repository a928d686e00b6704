"""Bayesian linear regression of photos' merit, which is all that the learner is.

A photo's merit is `features @ weights` plus a term of its own. Marks, choices and clicks all
become noisy observations of merits. How much the weights and the own terms may vary is not
known, so the fit is averaged over a grid of both. Each cell counts by its marginal likelihood,
which is how well it foretells every observation from those before it. One more cell says that the
feedback adds nothing to the order that the model has: it wins on noise.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve
from scipy.sparse.linalg import SuperLU, cg, splu
from scipy.special import gammaln, log_ndtr, softmax

from puelvis.core.arrays import FloatArray, IntArray

# All of these are standard deviations, in units of one observation's noise.
TASTE = np.array([0.03, 0.06, 0.12, 0.25, 0.5, 1.0, 2.0])
OWN = np.array([0.02, 0.07, 0.16, 0.35, 0.8, 2.0])
BASE = 0.25
"""What the model's present order is expected to be worth, and also how unsure that is."""
NOTHING_NEW = 0.5
"""The chance, before it is seen, that feedback adds nothing."""
_NEGLIGIBLE = 1e-4


@dataclass(frozen=True)
class Observations:
    """Each `value` is `design @ merits`, plus the offset of its group, plus noise."""

    design: sparse.csr_array
    """Shape (observations, photos): a 1 for a photo, and for a choice a -1 for the other."""
    value: FloatArray
    weight: FloatArray
    """How many marks or choices a value is the mean of, or how many clicks were expected."""
    group: IntArray | None = None
    """Numbers the items from 0."""
    scatter: float | None = None
    """The sum of squares that taking means has hidden. None for clicks, whose noise is known."""

    def of(self, rows: IntArray) -> tuple["Observations", IntArray]:
        """Return some of the observations, and the photos that they are about."""
        design = self.design[rows]
        photos = np.unique(design.indices)
        group = None if self.group is None else np.unique(self.group[rows], return_inverse=True)[1]
        repeats = self.weight - 1
        share = repeats[rows].sum() / max(repeats.sum(), 1e-9)
        scatter = None if self.scatter is None else self.scatter * share
        part = Observations(design[:, photos], self.value[rows], self.weight[rows], group, scatter)
        return part, photos


class Posterior(NamedTuple):
    nothing_new: float
    """The chance that the feedback adds nothing."""
    base: float
    """The weight of the present order in that case."""
    shares: FloatArray
    """The chance of each size in OWN otherwise. With `nothing_new` they add up to 1."""
    weights: FloatArray
    """Shape (sizes, features): the mean weights, given each size."""
    variances: FloatArray
    """Of each weight."""
    noise: float
    """The standard deviation of one observation."""


def posterior(seen: Observations, features: FloatArray) -> Posterior:
    """Fit the weights of `features`, shape (photos, width). Column 0 is the present order."""
    width = features.shape[1]
    evidence, noises = np.zeros((2, len(OWN), len(TASTE)))
    means, variances = np.zeros((2, len(OWN), len(TASTE), width))
    for n, own in enumerate(OWN):
        system = System(seen, own).weights(features)
        for m, taste in enumerate(TASTE):
            spreads = np.append(BASE, np.full(width - 1, taste))
            evidence[n, m], means[n, m], variances[n, m], noises[n, m] = system.fit(spreads)
        if not n:  # The present order may be right or worthless, but not upside down.
            right, mean, variance, noise = system.fit(np.array([BASE]))
            worth = mean[0] / np.sqrt(variance[0])
            # Savage and Dickey: the odds of a weight of 0 are its density after over before.
            worthless = right + (1 - worth**2 - np.log(variance[0] / (noise * BASE) ** 2)) / 2
            plain = np.logaddexp(right + log_ndtr(worth) - log_ndtr(1), worthless) - np.log(2)
    news = evidence + np.log((1 - NOTHING_NEW) / evidence.size)
    chances = softmax(np.append(news, plain + np.log(NOTHING_NEW)))
    within = softmax(evidence, axis=1)[..., None]
    cells = softmax(evidence)
    return Posterior(
        float(chances[-1]),
        max(float(mean[0]), BASE),
        chances[:-1].reshape(evidence.shape).sum(1),
        (within * means).sum(1),
        (cells[..., None] * variances).sum((0, 1)),
        float((cells * noises).sum() * (1 - chances[-1]) + noise * chances[-1]),
    )


def own_terms(seen: Observations, found: Posterior, shared: FloatArray) -> FloatArray:
    """Return what each photo's own record adds to its `shared` merit, shape (photos, sizes)."""
    terms = np.zeros(len(shared))
    for n in np.flatnonzero(found.shares > _NEGLIGIBLE):
        terms += found.shares[n] * System(seen, OWN[n]).own_terms(shared[:, n])
    return terms


def own_variances(found: Posterior, weight: FloatArray) -> FloatArray:
    """Return the variance of the own terms of photos with so much `weight` of observations."""
    shares = np.append(found.shares, found.nothing_new)
    sizes = np.append(OWN, OWN[0])
    return found.noise**2 * (1 / (sizes**-2 + weight[:, None])) @ shares


class System:
    """The normal equations of the own terms and the offsets, for one size of own term."""

    def __init__(self, seen: Observations, own: float) -> None:
        self._seen, self._own = seen, own
        count, self._photos = seen.design.shape
        design, prior = seen.design, np.full(self._photos, own**-2)
        if seen.group is not None:
            groups = sparse.csr_array((np.ones(count), (np.arange(count), seen.group)))
            design = sparse.hstack([design, groups], format="csr")
            # An item's popularity is no merit of its photos, so for clicks it may be anything.
            # Marks of different items do compare, less surely.
            spread = 10 if seen.scatter is None else np.hypot(own, 0.2)
            prior = np.append(prior, np.full(groups.shape[1], spread**-2.0))
        self._prior, self._weighted = prior, design.T * seen.weight
        self._matrix = (self._weighted @ design + sparse.diags_array(prior)).tocsc()

    @cached_property
    def _factors(self) -> SuperLU:
        order = "MMD_AT_PLUS_A" if self._seen.group is None else "NATURAL"
        return splu(self._matrix, order, diag_pivot_thresh=0, options={"SymmetricMode": True})

    def own_terms(self, shared: FloatArray) -> FloatArray:
        sums = self._weighted @ (self._seen.value - self._seen.design @ shared)
        if self._seen.group is not None:
            return self._factors.solve(sums)[: self._photos]
        # Many choices tie all photos together, and the factors would then be dense.
        scaling = sparse.diags_array(1 / self._matrix.diagonal())
        return cg(self._matrix, sums, rtol=1e-9, maxiter=1000, M=scaling)[0]

    def weights(self, features: FloatArray) -> "Reduced":
        """Integrate the own terms and offsets out, which leaves equations in the weights alone."""
        seen, photos, own = self._seen, self._photos, self._own
        left = seen.value - BASE * (seen.design @ features[:, 0])
        sums = self._weighted @ left
        terms = self._factors.solve(sums)
        absorbed = self._factors.solve((self._weighted @ seen.design) @ features)
        return Reduced(
            seen,
            features,
            own,
            gram=features.T @ absorbed[:photos] / own**2,
            moments=features.T @ terms[:photos] / own**2,
            squares=seen.weight @ left**2 - sums @ terms,
            log_det=np.log(np.abs(self._factors.U.diagonal()) / self._prior).sum(),
        )


class Reduced(NamedTuple):
    """The normal equations of the weights."""

    seen: Observations
    features: FloatArray
    own: float
    gram: FloatArray
    moments: FloatArray
    squares: float
    log_det: float

    def fit(self, spreads: FloatArray) -> tuple[float, FloatArray, FloatArray, float]:
        """Return the log marginal likelihood, the weights' means and variances, and the noise.

        `spreads` are the prior's, for the first so many features.
        """
        seen, width = self.seen, len(spreads)
        root = np.linalg.cholesky(self.gram[:width, :width] + np.diag(spreads**-2.0))
        shift = cho_solve((root, True), self.moments[:width], check_finite=False)
        complexity = np.log(root.diagonal() * spreads).sum()
        mean = shift + BASE * (np.arange(width) == 0)
        if seen.scatter is None:
            noise = 1.0
            fit = _clicks_likelihood(
                seen, seen.design @ (self.features[:, :width] @ mean), self.own
            )
            fit -= ((shift / spreads) ** 2).sum() / 2
        else:
            # Two observations of unit noise keep a handful of marks from fitting perfectly.
            count = seen.weight.sum() + 2
            squares = self.squares - shift @ self.moments[:width] + seen.scatter + 2
            noise = np.sqrt(squares / count)
            fit = -count * np.log(noise) - self.log_det / 2
        return fit - complexity, mean, (noise / root.diagonal()) ** 2, noise


def _clicks_likelihood(seen: Observations, merit: FloatArray, own: float) -> float:
    """Return the negative binomial's log likelihood, with each item's rate integrated out.

    Most photos have no click or one. A normal curve would take that one for a miracle.
    """
    assert seen.group is not None
    item, shape, clicks = seen.group, own**-2, (seen.value + 1) * seen.weight

    def per_item(values: FloatArray) -> np.ndarray:
        return np.bincount(item, values)[item]

    lift = 1 + merit - per_item(merit * seen.weight) / per_item(seen.weight)
    expected = seen.weight * np.logaddexp(0, 8 * lift).clip(1e-3) / 8
    for _ in range(4):
        damping = 1 + expected / shape
        expected *= per_item(clicks / damping) / per_item(expected / damping)
    fit = gammaln(clicks + shape) - gammaln(shape) + clicks * np.log(expected / shape)
    fit -= (clicks + shape) * np.log1p(expected / shape)
    return fit.sum() - np.log(np.bincount(item, expected / (1 + expected / shape))).sum() / 2
