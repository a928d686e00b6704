"""What version 0.1 left in its reports and on its searches."""

import json
from typing import Any

UNSIGNED = {
    "table.md": r"\A\| city \| method \| cases \| seeds \|",
    "table.tex": r"\A.*\n\\hline\ncity & method & cases & seeds &",
}
"""How its tables begin. It did not sign them."""


def ranked_cells(tag: str) -> list[Any]:
    """Read a search's list of cells, which it let MLflow cut off."""
    if not tag.endswith("]]"):
        tag = tag[: tag.rfind("], [") + 1] + "]" if "], [" in tag else "[]"
    return json.loads(tag)
