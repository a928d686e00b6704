"""The paper's "non-PU" negatives, as its text describes them."""

from puelvis.sampling.base import Sampler, admit_all


class Uniform(Sampler):
    """Any photo by somebody else may serve."""

    admits = admit_all
