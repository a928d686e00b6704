"""The paper's published figures, and its way of summing up a gain."""

from importlib.resources import files

import numpy as np
import pandas as pd

from puelvis.core.settings import Protocol
from puelvis.data.cities import CITIES
from puelvis.report.results import DatasetResults


def table3() -> pd.DataFrame:
    with files("puelvis.report").joinpath("paper_table3.csv").open() as file:
        return pd.read_csv(file, comment="#")


def average_improvement(pu: np.ndarray, uniform: np.ndarray) -> float:
    """The paper's "average % improvement": the ratio of the two curves' sums, minus one."""
    return float(100 * (pu.sum() / uniform.sum() - 1)) if uniform.sum() else np.nan


def published_for(city: DatasetResults, protocol: Protocol) -> pd.DataFrame | None:
    """Return the city's rows of Table III, if its counts and the protocol are the paper's."""
    if city.synthetic or protocol.but(split_seed=0).model_dump() != Protocol().model_dump():
        return None
    ours = tuple(city.statistics.get(name) for name in ("users", "items", "photos"))
    name = next((name for name, counts in CITIES.items() if counts[:3] == ours), None)
    return table3().query("city == @name") if name else None
