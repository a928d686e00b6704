"""study.toml, from which `puelvis benchmark --config` gives a report's figures again.

It holds the benchmark's keywords. One of them, `resolved`, has each city's fingerprints and each
method's settings, which take the place of searches and defaults.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import tomli_w
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from puelvis.core.errors import InputError
from puelvis.io.text_table import one_line
from puelvis.report.results import DatasetResults, Method

_SOURCE = "settings_from"
_HOW = (
    "To run this study again: puelvis benchmark --config study.toml",
    "A setting at the top of this file, or a flag, overrides those under [resolved].",
)


class CityRecord(BaseModel):
    model_config = ConfigDict(extra="forbid")

    data_fingerprint: str | None = None
    split_fingerprint: str | None = None
    methods: dict[str, dict[str, Any]] = {}

    def settings_of(self, method: Method) -> dict[str, Any]:
        return {n: value for n, value in self.methods.get(str(method), {}).items() if n != _SOURCE}


def study_toml(
    keywords: Mapping[str, Any], cities: Sequence[DatasetResults], comments: Sequence[str]
) -> str:
    resolved = {
        city.name: CityRecord(
            data_fingerprint=city.data_fingerprint,
            split_fingerprint=city.split_fingerprint,
            methods={
                str(method): {_SOURCE: city.sources[method], **settings}
                for method, settings in city.settings.items()
            },
        ).model_dump()
        for city in cities
        if city.settings
    }
    heading = "".join(f"# {one_line(line)}\n" for line in (*comments, *_HOW) if line)
    study = {**keywords, "tuned": False, "resolved": resolved}
    return f"{heading}\n{tomli_w.dumps(_without_none(study))}"


def read_resolved(resolved: Mapping[str, Any]) -> dict[str, CityRecord]:
    try:
        return TypeAdapter(dict[str, CityRecord]).validate_python(resolved)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(["resolved", *map(str, problem["loc"])])
        raise InputError(f"The study file's {place}: {problem['msg']}.") from error


def _without_none(value: Any) -> Any:
    """TOML has no null. A keyword that is left out is None."""
    if isinstance(value, Mapping):
        return {name: _without_none(each) for name, each in value.items() if each is not None}
    return [*map(_without_none, value)] if isinstance(value, list | tuple) else value
