"""Negatives: a sampler says which photos may serve, and a batcher draws them."""

from puelvis.core.errors import InputError
from puelvis.core.plugins import check_configured, find
from puelvis.core.settings import Settings
from puelvis.data.split import Train
from puelvis.sampling.base import Sampler, is_observing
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


def fit_sampler(settings: Settings, train: Train, *, in_training: bool = False) -> Sampler:
    kind = sampler_class(settings.sampler)
    if is_observing(kind) and not in_training:
        raise InputError(
            f"The sampler {settings.sampler} observes a model as it trains, and here none does. "
            "Use it with train, tune or benchmark."
        )
    sampler = kind(settings)
    sampler.fit(train)
    percentile = {} if settings.percentile is None else {"percentile": settings.percentile}
    check_configured(sampler, settings.own("sampler") | percentile)
    return sampler
