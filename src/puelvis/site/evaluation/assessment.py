"""How a model's covers compare with other ways to choose them, and what that means in words."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import isnan, nan, sqrt
from typing import Any, NamedTuple, Self

from puelvis.core.console import Failure

Z = 1.959964
"""Standard errors on either side of a 95% interval."""
POWER = (Z + 0.84) / Z
"""An interval must be so much narrower than a difference, to show it four times in five."""
RESERVED = {
    "model": "the model",
    "baseline": "the baseline model",
    "random": "a random choice",
    "logged": "what the site showed",
}
"""Any other policy is a column of the dataset."""
_FEW_CLICKS = 100


class Interval(NamedTuple):
    """An estimate and its 95% interval. All is NaN where nothing is known."""

    value: float = nan
    low: float = nan
    high: float = nan

    @classmethod
    def of_share(cls, share: float, count: float, slack: float = 0) -> Self:
        """Return Wilson's interval, widened by `slack` at each end."""
        scale = 1 + Z**2 / count
        centre = (share + Z**2 / (2 * count)) / scale
        margin = Z * sqrt(share * (1 - share) / count + (Z / (2 * count)) ** 2) / scale + slack
        return cls(share, max(centre - margin, 0), min(centre + margin, 1))

    @classmethod
    def of_difference(cls, difference: float, margin: float) -> Self:
        """Return the interval of a difference between two shares."""
        return cls(difference, max(difference - margin, -1), min(difference + margin, 1))


@dataclass(frozen=True)
class Assessment:
    """What `evaluate` finds with feedback."""

    measure: str
    """Either "click rate" or "agreement"."""
    policies: dict[str, Interval]
    differences: dict[str, Interval]
    """The model's value less each other policy's."""
    counted: dict[str, int]
    method: str
    left_out: dict[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    more_needed: int | None = None
    """About how many more impressions or pairs it would take, where these were too few."""
    personal: dict[str, Interval] = field(default_factory=dict)
    """Agreement with each user's feedback: of their `own` order, the `shared`, and the `gain`."""
    max_loss: float | None = None
    problem: str | None = None
    """Why this log allows no verdict, however large it is."""

    @property
    def failure(self) -> Failure | None:
        if self.max_loss is None or self.is_not_worse(self.max_loss):
            return None
        loss = f"{100 * self.max_loss:g}%"
        return Failure(f"The model may be over {loss} worse than {label(self.rival)}.", 3)

    @property
    def rival(self) -> str:
        """The policy that the answer is about: the baseline, a column, or else `random`."""
        return next(iter(self.differences))

    @property
    def verdict(self) -> str:
        """One of "better", "worse", "same" and "unclear"."""
        gap = self.differences[self.rival]
        if gap.low > 0 or gap.high < 0:
            return "better" if gap.low > 0 else "worse"
        return "same" if gap.high - gap.low < 1e-9 else "unclear"

    def is_not_worse(self, max_loss: float = 0.05) -> bool:
        """Whether the interval rules out that the model loses more than this share to its rival."""
        allowed = max_loss * self.policies[self.rival].value
        return self.differences[self.rival].low >= -allowed - 1e-9

    @property
    def answer(self) -> str:
        gap, rival = self.differences[self.rival], self.policies[self.rival]
        name, is_clicks = label(self.rival), self.measure == "click rate"
        if self.problem:
            return f"This log allows no verdict: {self.problem}"
        if is_clicks and self.verdict == "unclear":
            clicks = self.counted["clicks"]
            if self._has_few_clicks or (self.more_needed and not isnan(gap.value)):
                few = f"{count_of(clicks, 'clicks')} {'is' if clicks == 1 else 'are'} too few"
                return f"{few} to tell whether the model's covers beat {name}."
        if isnan(gap.value):
            return f"This log cannot tell how the model's covers compare with {name}."
        if self.verdict == "same":
            return f"On this feedback, the model does exactly as {name} does."
        if not is_clicks:
            ours = self.policies["model"].value
            lead = {
                "better": f"The model agrees with people more often than {name} does",
                "worse": f"The model agrees with people less often than {name} does",
                "unclear": f"It is not yet clear whether the model beats {name}",
            }
            return f"{lead[self.verdict]}: on {ours:.0%} of pairs, against {rival.value:.0%}."
        if self.verdict == "unclear":
            return f"It is not yet clear whether the model's covers get more clicks than {name}."
        size = f"about {abs(gap.value) / rival.value:.0%} " if rival.value else ""
        more = "more" if self.verdict == "better" else "fewer"
        return f"The model's covers would get {size}{more} clicks than {name}."

    @property
    def basis(self) -> str:
        gone = f" Left out: {list_counts(self.left_out)}." if any(self.left_out.values()) else ""
        return f"From {' and '.join(count_of(n, unit) for unit, n in self.counted.items())}.{gone}"

    def percent(self, value: float, sign: str = "") -> str:
        """Spell a value, or with the sign "+" a difference in points."""
        digits = 2 if self.measure == "click rate" else 1
        return f"{round(100 * value, digits) + 0:{sign}.{digits}f}" + ("" if sign else "%")

    def format(self, estimate: Interval, sign: str = "") -> str:
        if isnan(estimate.value):
            return "unknown"
        value, low, high = (self.percent(number, sign) for number in estimate)
        return f"{value} ({low} to {high})"

    def as_dict(self) -> dict[str, Any]:
        def plain(estimates: dict[str, Interval]) -> dict[str, Any]:
            return {name: estimate._asdict() for name, estimate in estimates.items()}

        return {
            "answer": self.answer,
            "verdict": self.verdict,
            "rival": self.rival,
            "measure": self.measure,
            "policies": plain(self.policies),
            "differences": plain(self.differences),
            **({"personal": plain(self.personal)} if self.personal else {}),
            "counted": self.counted,
            "left_out": self.left_out,
            "method": self.method,
            "more_needed": self.more_needed,
            "notes": self.remarks,
        }

    def __str__(self) -> str:
        width = max(map(len, self.policies)) + 2
        table = [f"{'':{width}}{self.measure + ' (95% interval)':30}the model's lead, in points"]
        for name, estimate in self.policies.items():
            lead = self.format(self.differences[name], "+") if name != "model" else ""
            table.append(f"{name:{width}}{self.format(estimate):30}{lead}".rstrip())
        details = [*self.remarks, self.basis, f"Method: {self.method}."]
        return "\n".join([self.answer, "", *table, "", *details])

    @property
    def remarks(self) -> list[str]:
        remarks = [*self.notes]
        if self.more_needed:
            unit = next(iter(self.counted))
            remarks.append(f"An answer needs about {self.more_needed:,} more {unit}.")
        if self.personal:
            own, gain = self.format(self.personal["own"]), self.format(self.personal["gain"], "+")
            remarks.append(
                f"Each user's own order agrees with them on {own} of their pairs. That is {gain} "
                "points against a visitor's order."
            )
        return remarks

    @property
    def in_numbers(self) -> str:
        """Spell out the answer's interval, where that says anything."""
        gap = self.differences[self.rival]
        if isnan(gap.value) or self.verdict == "same" or self._has_few_clicks:
            return ""
        if self.measure != "click rate":
            low, high = self.percent(gap.low, "+"), self.percent(gap.high, "+")
            return f"With 95% confidence, the model's lead lies between {low} and {high} points."
        ours, theirs = (1000 * self.policies[name].value for name in ("model", self.rival))
        low, high = (f"{abs(end) * 1000:.1f} {'more' if end >= 0 else 'fewer'}" for end in gap[1:])
        return (
            f"That is {ours:.1f} clicks in 1,000 impressions, against {theirs:.1f}. With 95% "
            f"confidence, the model gets between {low} and {high}."
        )

    @property
    def _has_few_clicks(self) -> bool:
        return self.measure == "click rate" and self.counted["clicks"] < _FEW_CLICKS


def label(policy: str) -> str:
    return RESERVED.get(policy, f"the top photo by {policy}")


def count_of(count: int, plural: str) -> str:
    """Return "1 mark of hidden photos" for 1 and "marks of hidden photos"."""
    noun, space, rest = plural.partition(" ")
    return f"{count:,} {noun.removesuffix('s') if count == 1 else noun}{space}{rest}"


def list_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(count_of(count, what) for what, count in counts.items() if count) or "none"


def round_roughly(count: float) -> int:
    """Keep two digits of a rough number."""
    return int(float(f"{max(count, 1):.2g}"))
