"""Renders the templates. Every value is escaped, so users' text stays text."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from puelvis.reports.commands import photo_argument

_TEMPLATES = Environment(
    loader=PackageLoader("puelvis.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"argument": photo_argument, "commas": "{:,}".format}


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)
