"""Chooses which methods are compared, and which comparisons are corrected together."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable
from itertools import combinations, permutations

from puelvis.report.results import Method, Pair

QUESTIONS = {
    ("pu", "uniform"): ("PU", "non-PU"),
    ("pu", "published"): ("PU", "the published negatives"),
    ("uniform", "published"): ("Non-PU", "the published negatives"),
}
"""The samplers that the paper's study sets against each other, and what the report calls them."""

_PLAINNESS = {"none": 0, "published": 1, "uniform": 2}


def sampler_pairs(methods: Collection[Method]) -> list[Pair]:
    """Pair each sampler with uniform negatives under the same model and settings."""
    return [
        (first, second)
        for first, second in permutations(methods, 2)
        if second.sampler == "uniform" and _differ_in_sampler(first, second)
    ]


def paper_pairs(methods: Collection[Method]) -> list[Pair]:
    return [
        (first, second)
        for samplers in QUESTIONS
        for first, second in permutations(methods, 2)
        if (first.sampler, second.sampler) == samplers and _differ_in_sampler(first, second)
    ]


def chosen_pairs(methods: Collection[Method], baseline: Method | None) -> list[Pair]:
    """Pair all with the baseline. Without one, pair each model's methods, and then the models."""
    if baseline:
        return [(method, baseline) for method in methods if method != baseline in methods]
    ordered = sorted(methods, key=lambda m: (_PLAINNESS.get(m.sampler, 3), m.loss is not None))
    within = [
        (later, earlier)
        for earlier, later in combinations(ordered, 2)
        if earlier.model == later.model and (earlier.parts == later.parts or _agree(earlier, later))
    ]
    plain: dict[str, Method] = {}
    for method in sorted(methods, key=lambda m: (m.is_trained, m.sampler != "uniform")):
        plain.setdefault(method.model, method)
    return within + [(later, earlier) for earlier, later in combinations(plain.values(), 2)]


def families(pairs: Iterable[Pair]) -> list[list[Pair]]:
    """Group the pairs so that listing more methods changes no verdict on the paper's questions."""
    grouped: dict[Hashable, list[Pair]] = defaultdict(list)
    for first, second in pairs:
        if paper_pairs([first, second]):
            family: Hashable = first.model, first.loss, frozenset([first.sampler, second.sampler])
        else:
            family = first.model if first.model == second.model else None
        grouped[family].append((first, second))
    return list(grouped.values())


def _differ_in_sampler(first: Method, second: Method) -> bool:
    same = (first.model, first.loss) == (second.model, second.loss) and _agree(first, second)
    return same and first.sampler != second.sampler


def _agree(first: Method, second: Method) -> bool:
    """Whether no setting that is varied in both has two values."""
    theirs = dict(second.varied)
    return all(theirs.get(name, value) == value for name, value in first.varied)
