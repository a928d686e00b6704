"""Prints a function's result, as text or as JSON."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import typer

from puelvis.core.errors import log
from puelvis.core.results import Summary


def show(command: str, result: Any, keywords: Mapping[str, Any], *, as_json: bool) -> None:
    """Print a result, and end with the status of its `failure`, if it has one."""
    if command == "train" and result.job.hardware.is_follower:
        return  # Of the processes that share a training, only the first one speaks.
    if command in _PLAIN_RESULTS:
        value, text = _PLAIN_RESULTS[command](result, keywords, as_json)
    else:
        result = result if hasattr(result, "as_dict") else Summary(result)
        value, text = (result.as_dict(), "") if as_json else (None, str(result))
    if as_json:
        # NaN is no JSON, so it goes out as null.
        text = json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=1)
    print(text)
    if failure := getattr(result, "failure", None):
        log.error(failure.message)
        raise typer.Exit(failure.status)


def _picks(picks: Any, keywords: Mapping[str, Any], as_json: bool) -> tuple[Any, str]:
    from puelvis.api.explain import flat
    from puelvis.io.export import to_csv
    from puelvis.io.text_table import Table

    if isinstance(picks, list):
        rows = [[pick.photo, pick.reason or "", pick.why, f"{pick.score:.3f}"] for pick in picks]
        table = Table(["photo", "like their own", "why", "score"], rows, 3)
        return [asdict(pick) for pick in picks], table.plain()
    if out := keywords.get("out"):
        statuses = picks["status"][~picks.index.duplicated()]
        counts = Summary({"path": out, "pairs": len(statuses), **statuses.value_counts().to_dict()})
        return counts, str(counts)
    if as_json:
        return picks.astype(object).where(picks.notna(), None).to_dict("records"), ""
    return None, to_csv(flat(picks)).removesuffix("\n")


def _gallery(path: Any, keywords: Mapping[str, Any], as_json: bool) -> tuple[Any, str]:
    return {"path": str(path)}, f"Gallery: {path}"


def _samplers(table: Any, keywords: Mapping[str, Any], as_json: bool) -> tuple[Any, str]:
    from puelvis.report.summaries import premise

    return table.to_dict("records"), premise(table).plain()


_PLAIN_RESULTS = {"explain": _picks, "gallery": _gallery, "check_samplers": _samplers}
"""The commands that return a list, a frame or a path, which cannot print itself."""
