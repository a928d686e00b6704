"""Negatives: a sampler says which photos may serve, and a batcher draws them."""

from puelvis.core.plugins import find
from puelvis.core.settings import Settings
from puelvis.data.split import Train
from puelvis.sampling.base import Sampler
from puelvis.sampling.calibrated import CalibratedPU
from puelvis.sampling.pu import PU
from puelvis.sampling.published import Published
from puelvis.sampling.soft import Soft
from puelvis.sampling.uniform import Uniform

SAMPLERS: dict[str, type[Sampler]] = {
    "uniform": Uniform,
    "pu": PU,
    "pu-calibrated": CalibratedPU,
    "soft": Soft,
    "published": Published,
}


def sampler_class(name: str) -> type[Sampler]:
    return find("sampler", name, SAMPLERS, Sampler)


def fit_sampler(settings: Settings, train: Train) -> Sampler:
    sampler = sampler_class(settings.sampler)(settings)
    sampler.fit(train)
    return sampler
