"""Simulates pairs of methods, to see how often a verdict is false, and how often a gain is found.

Usage: verdicts.py [TRIALS]

Each trial draws ranked cases and judges them as the report does. Either measure counts.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from puelvis.evaluation import paired
from puelvis.io.output import Table

USERS, SEEDS, GAINS = (3, 10, 30, 100, 1000), (2, 3, 5), (0.05, 0.1)
BATCH = 50


@dataclass(frozen=True)
class World:
    """A case's rank follows from a normal skill, which is a sum of these standard deviations."""

    auc: float = 0.65
    candidates: int = 40
    seed_noise: float = 0.02
    """Of a run's AUC, for each method by itself."""
    fit: float = 0.3
    """How much better a method suits one user than another, whatever the seed."""
    churn: float = 0.4
    """Of each case, from run to run."""
    inequality: float = 0.8
    """Of the logarithm of a user's number of cases."""
    rival_ties: bool = False
    """The second method gives every photo the same score."""


WORLDS = {
    "usual": World(),
    "little seed noise": World(seed_noise=0.004),
    "much seed noise": World(seed_noise=0.06),
    "no seed noise": World(seed_noise=0, churn=0),
    "rare hits": World(auc=0.55, candidates=300),
    "a few users hold most cases": World(inequality=1.8, fit=0.6),
    "rare hits, against ties": World(0.5, 300, seed_noise=0, inequality=0, rival_ties=True),
}


def draw(
    world: World, user: np.ndarray, seeds: int, gain: float, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield two methods' ranks, shape (trials, seeds, cases). The first has the `gain`."""

    def per_user(deviation: float) -> np.ndarray:
        return rng.normal(0, deviation, (BATCH, 1, user[-1] + 1))[..., user]

    # What the methods share brings the skill's variance to 1, where chance is a uniform rank.
    shared = np.sqrt((1 - world.fit**2 - world.churn**2) / 2)
    ease = per_user(shared) + rng.normal(0, shared, (BATCH, 1, len(user)))
    for auc in (world.auc + gain, world.auc):
        of_runs = rng.normal(auc, world.seed_noise, (BATCH, seeds, 1)).clip(0.01, 0.99)
        skill = np.sqrt(2) * ndtri(of_runs) + ease + per_user(world.fit)
        skill += rng.normal(0, world.churn, skill.shape)
        yield (ndtr(-skill) * world.candidates).astype(int)


def verdicts(
    world: World, users: int, seeds: int, gain: float, rng: np.random.Generator
) -> Iterator[set[str]]:
    """Yield the verdicts of a batch of trials, which share their users' numbers of cases."""
    sizes = np.ceil(rng.lognormal(0, world.inequality, users)).clip(max=200).astype(int)
    cases = pd.DataFrame({"user": np.repeat(np.arange(users), sizes)})
    first, second = draw(world, cases["user"].to_numpy(), seeds, gain, rng)
    ranks = pd.DataFrame({"above": range(world.candidates), "tied": 0})
    by_measure = []
    for measure in paired.JUDGED:
        (worth,) = paired.values([ranks.assign(candidates=world.candidates)], measure)
        differences = worth[first] - (worth.mean() if world.rival_ties else worth[second])
        by_measure.append(paired.estimates(differences, cases, measure=measure))
    doubt = "too few users" if users < paired.FEWEST_USERS else None
    for found in zip(*by_measure, strict=True):
        adjusted = zip(found, paired.holm([estimate.p for estimate in found]), strict=True)
        yield {paired.Difference(estimate, p, doubt).verdict for estimate, p in adjusted}


def rate(world: World, users: int, seeds: int, gain: float, trials: int) -> float:
    """Without a gain, the share of trials with any verdict. With one, of those that find it."""
    rng = np.random.default_rng([users, seeds])
    counted = {"better"} if gain else {"better", "worse"}
    batches = (verdicts(world, users, seeds, gain, rng) for _ in range(trials // BATCH))
    return float(np.mean([bool(found & counted) for batch in batches for found in batch]))


def main(trials: int = 1000) -> None:
    header = [f"{users:,} users" for users in USERS]
    print("False verdicts on equal methods, the worst of 2, 3 and 5 seeds\n")
    rows = [
        [name, *(f"{max(rate(world, u, s, 0, trials) for s in SEEDS):.1%}" for u in USERS)]
        for name, world in WORLDS.items()
    ]
    print(Table(["world", *header], rows).markdown())

    print("Gains that are found\n")
    rows = [
        [f"{gain}", f"{world.seed_noise}", f"{seeds}"]
        + [f"{rate(world, users, seeds, gain, trials // 5):.0%}" for users in USERS]
        for gain in GAINS
        for world in (replace(World(), seed_noise=noise) for noise in (0.004, 0.02))
        for seeds in SEEDS
    ]
    print(Table(["gain in AUC", "seed noise", "seeds", *header], rows, 3).markdown())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
