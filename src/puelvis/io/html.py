"""Templates for self-contained pages. Every value is escaped, so users' text stays text."""

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined


def load_templates(package: str) -> Environment:
    """Return the templates of a package, which may extend `base.html`."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("puelvis.io")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["commas"] = "{:,}".format
    return environment
