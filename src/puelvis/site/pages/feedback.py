"""The page of `evaluate --out`: the answer first, then how sure it is."""

from collections.abc import Mapping
from datetime import date
from math import isnan

from puelvis.site.evaluation.assessment import FEW_CLICKS, Assessment, label
from puelvis.site.pages.html import render


def feedback_page(found: Assessment, about: Mapping[str, str], synthetic: bool) -> str:
    highs = [interval.high for interval in found.policies.values() if not isnan(interval.high)]
    full = 1.05 * max(highs) if found.measure == "click rate" else 1
    rows = [
        {
            "name": name,
            "label": label(name),
            "text": found.format(interval),
            "bar": None if isnan(interval.value) else [100 * part / full for part in interval],
            "lead": _lead(found, name),
        }
        for name, interval in found.policies.items()
    ]
    return render(
        "feedback.html",
        found=found,
        confidence=_confidence(found),
        rows=rows,
        about=about,
        synthetic=synthetic,
        today=date.today(),
    )


def _lead(found: Assessment, name: str) -> dict[str, str] | None:
    if not (gap := found.differences.get(name)) or isnan(gap.value):
        return None
    word = "model ahead" if gap.low > 0 else "model behind" if gap.high < 0 else "no clear gap"
    return {"word": word, "text": found.format(gap, "+")}


def _confidence(found: Assessment) -> str:
    gap, rival = found.differences[found.rival], found.policies[found.rival].value
    if (
        isnan(gap.value)
        or found.verdict == "same"
        or found.counted.get("clicks", FEW_CLICKS) < FEW_CLICKS
    ):
        return ""
    if found.measure == "click rate":
        low, high = (
            f"{abs(end) * 1000:.1f} {'more' if end >= 0 else 'fewer'}"
            for end in (gap.low, gap.high)
        )
        return (
            f"That is {1000 * found.policies['model'].value:.1f} clicks in 1,000 impressions, "
            f"against {1000 * rival:.1f}. With 95% confidence, the model gets between {low} and "
            f"{high}."
        )
    low, high = (found.percent(end, "+") for end in (gap.low, gap.high))
    return f"With 95% confidence, the model's lead lies between {low} and {high} points."
