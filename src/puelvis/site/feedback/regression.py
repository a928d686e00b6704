"""Bayesian linear regression with a random effect for each photo.

    a photo's score = features @ weights + the photo's effect

Marks, choices and clicks are all noisy observations of scores. The prior scales of the weights and
of the effects are unknown, so the fit is averaged over a grid of both, and each cell counts by its
marginal likelihood. The null model, in which the feedback adds nothing to the present order,
competes with the grid, and wins on noise.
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

# Prior standard deviations, in units of one observation's noise.
WEIGHT_SCALES = np.array([0.008, 0.03, 0.06, 0.12, 0.25, 0.5, 1.0, 2.0])
EFFECT_SCALES = np.array([0.02, 0.07, 0.16, 0.35, 0.8, 2.0])
BASE = 0.25
"""The prior mean, and standard deviation, of the weight of the model's present order."""
NULL_PRIOR = 0.5
_NEGLIGIBLE = 1e-4


@dataclass(frozen=True)
class Observations:
    """Each `value` is `design @ scores`, plus the offset of its group, plus noise."""

    design: sparse.csr_array
    """Shape (observations, photos): a 1 for a photo, and for a choice a -1 for the other."""
    value: FloatArray
    weight: FloatArray
    """How many marks or choices a value is the mean of, or how many clicks were expected."""
    group: IntArray | None = None
    """Numbers the items from 0."""
    scatter: float | None = None
    """The sum of squares around those means. None for clicks, whose noise is known."""

    def subset(self, rows: IntArray) -> tuple["Observations", IntArray]:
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
    null: float
    """The probability that the feedback adds nothing."""
    base: float
    """The weight of the present order in that case."""
    shares: FloatArray
    """The probability of each of EFFECT_SCALES. With `null` they add up to 1."""
    weights: FloatArray
    """Shape (scales, features): the mean weights, given each of EFFECT_SCALES."""
    variances: FloatArray
    """Of each weight."""
    noise: float
    """The standard deviation of one observation."""

    def effects(self, data: Observations, predicted: FloatArray) -> FloatArray:
        """Return each photo's effect, given its `predicted` score, shape (photos, scales)."""
        effects = np.zeros(len(predicted))
        for n in np.flatnonzero(self.shares > _NEGLIGIBLE):
            equations = EffectEquations(data, EFFECT_SCALES[n])
            effects += self.shares[n] * equations.solve(predicted[:, n])
        return effects

    def effect_variances(self, weight: FloatArray) -> FloatArray:
        """Return the variance of the effects of photos with so much `weight` of observations."""
        shares = np.append(self.shares, self.null)
        scales = np.append(EFFECT_SCALES, EFFECT_SCALES[0])
        return self.noise**2 * (1 / (scales**-2 + weight[:, None])) @ shares


def fit_posterior(data: Observations, features: FloatArray) -> Posterior:
    """Fit the weights of `features`, shape (photos, width). Column 0 is the present order."""
    width, grid = features.shape[1], (len(EFFECT_SCALES), len(WEIGHT_SCALES))
    evidence, noises = np.zeros((2, *grid))
    means, variances = np.zeros((2, *grid, width))
    systems = [EffectEquations(data, scale).eliminate(features) for scale in EFFECT_SCALES]
    for n, m in np.ndindex(grid):
        scales = np.append(BASE, np.full(width - 1, WEIGHT_SCALES[m]))
        evidence[n, m], means[n, m], variances[n, m], noises[n, m] = systems[n].fit(scales)

    # Under the null model, the present order may be right or worthless, but not upside down.
    if_right, (base,), (variance,), noise = systems[0].fit(np.array([BASE]))
    z = base / np.sqrt(variance)
    # Savage and Dickey: the Bayes factor of a weight of 0 is its posterior over its prior density.
    if_worthless = if_right + (1 - z**2 - np.log(variance / (noise * BASE) ** 2)) / 2
    if_null = np.logaddexp(if_right + log_ndtr(z) - log_ndtr(1), if_worthless) - np.log(2)

    if_new = evidence + np.log((1 - NULL_PRIOR) / evidence.size)
    probabilities = softmax(np.append(if_new, if_null + np.log(NULL_PRIOR)))
    null, cells = float(probabilities[-1]), softmax(evidence)
    return Posterior(
        null,
        base=max(float(base), BASE),
        shares=probabilities[:-1].reshape(grid).sum(1),
        weights=(softmax(evidence, axis=1)[..., None] * means).sum(1),
        variances=(cells[..., None] * variances).sum((0, 1)),
        noise=float((cells * noises).sum() * (1 - null) + noise * null),
    )


class EffectEquations:
    """The normal equations of the photos' effects and the items' offsets, at one prior scale."""

    def __init__(self, data: Observations, scale: float) -> None:
        self._data, self._scale = data, scale
        count, self._photos = data.design.shape
        design, prior = data.design, np.full(self._photos, scale**-2)
        if data.group is not None:
            groups = sparse.csr_array((np.ones(count), (np.arange(count), data.group)))
            design = sparse.hstack([design, groups], format="csr")
            # An item's popularity says nothing of its photos, so for clicks its offset is free.
            # Marks of different items can be compared, though less surely.
            offset_scale = 10 if data.scatter is None else np.hypot(scale, 0.2)
            prior = np.append(prior, np.full(groups.shape[1], offset_scale**-2.0))
        self._prior, self._weighted = prior, design.T * data.weight
        self._matrix = (self._weighted @ design + sparse.diags_array(prior)).tocsc()

    @cached_property
    def _factors(self) -> SuperLU:
        order = "MMD_AT_PLUS_A" if self._data.group is None else "NATURAL"
        return splu(self._matrix, order, diag_pivot_thresh=0, options={"SymmetricMode": True})

    def solve(self, predicted: FloatArray) -> FloatArray:
        """Return the effects that best explain what the `predicted` scores leave."""
        sums = self._weighted @ (self._data.value - self._data.design @ predicted)
        if self._data.group is not None:
            return self._factors.solve(sums)[: self._photos]
        # Many choices tie all photos together, and the factors would then be dense.
        scaling = sparse.diags_array(1 / self._matrix.diagonal())
        return cg(self._matrix, sums, rtol=1e-9, maxiter=1000, M=scaling)[0]

    def eliminate(self, features: FloatArray) -> "WeightEquations":
        """Integrate the effects and offsets out, which leaves equations in the weights alone."""
        data, photos, scale = self._data, self._photos, self._scale
        residuals = data.value - BASE * (data.design @ features[:, 0])
        sums = self._weighted @ residuals
        effects = self._factors.solve(sums)
        absorbed = self._factors.solve((self._weighted @ data.design) @ features)
        return WeightEquations(
            data,
            features,
            scale,
            gram=features.T @ absorbed[:photos] / scale**2,
            moments=features.T @ effects[:photos] / scale**2,
            squares=data.weight @ residuals**2 - sums @ effects,
            log_det=np.log(np.abs(self._factors.U.diagonal()) / self._prior).sum(),
        )


class WeightEquations(NamedTuple):
    """The normal equations of the weights."""

    data: Observations
    features: FloatArray
    effect_scale: float
    gram: FloatArray
    moments: FloatArray
    squares: float
    log_det: float

    def fit(self, scales: FloatArray) -> tuple[float, FloatArray, FloatArray, float]:
        """Return the log marginal likelihood, the weights' means and variances, and the noise.

        Only the first features are used, one for each of the prior's `scales`.
        """
        data, width = self.data, len(scales)
        root = np.linalg.cholesky(self.gram[:width, :width] + np.diag(scales**-2.0))
        shift = cho_solve((root, True), self.moments[:width], check_finite=False)
        complexity = np.log(root.diagonal() * scales).sum()
        mean = shift + BASE * (np.arange(width) == 0)
        if data.scatter is None:
            noise, scores = 1.0, data.design @ (self.features[:, :width] @ mean)
            likelihood = _click_likelihood(data, scores, self.effect_scale)
            likelihood -= ((shift / scales) ** 2).sum() / 2
        else:
            # Two observations of unit noise keep a handful of marks from fitting perfectly.
            count = data.weight.sum() + 2
            squares = self.squares - shift @ self.moments[:width] + data.scatter + 2
            noise = np.sqrt(squares / count)
            likelihood = -count * np.log(noise) - self.log_det / 2
        return likelihood - complexity, mean, (noise / root.diagonal()) ** 2, noise


def _click_likelihood(data: Observations, scores: FloatArray, effect_scale: float) -> float:
    """Return the negative binomial's log likelihood, with each item's rate integrated out.

    Most photos have no click or one, for which a normal approximation is far off.
    """
    assert data.group is not None
    item, shape, clicks = data.group, effect_scale**-2, (data.value + 1) * data.weight

    def per_item(values: FloatArray) -> np.ndarray:
        return np.bincount(item, values)[item]

    lift = 1 + scores - per_item(scores * data.weight) / per_item(data.weight)
    expected = data.weight * np.logaddexp(0, 8 * lift).clip(1e-3) / 8
    for _ in range(4):
        damping = 1 + expected / shape
        expected *= per_item(clicks / damping) / per_item(expected / damping)
    terms = gammaln(clicks + shape) - gammaln(shape) + clicks * np.log(expected / shape)
    terms -= (clicks + shape) * np.log1p(expected / shape)
    return terms.sum() - np.log(np.bincount(item, expected / (1 + expected / shape))).sum() / 2
