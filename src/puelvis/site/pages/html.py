"""Renders the site's pages."""

from typing import Any

from puelvis.io.html import load_templates
from puelvis.site.pages.commands import photo_argument

_TEMPLATES = load_templates("puelvis.site.pages")
_TEMPLATES.filters["argument"] = photo_argument


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)
