"""PCA whitening, so that a few loud directions do not decide every similarity."""

import torch
from torch import Tensor, nn

from puelvis.data.train import Train
from puelvis.geometry.vectors import Transform, chunks, mean_and_spread, sample

WIDTH = 256


class Whitening(nn.Module):
    """Maps vectors to their leading principal components, each with variance near one."""

    mean: Tensor
    matrix: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.width = min(WIDTH, features)
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("matrix", torch.eye(features, self.width))

    def fit(self, train: Train, shrinkage: float = 1e-3, first: Transform = torch.clone) -> None:
        """Fit to `first(vectors)`, adding `shrinkage` times the mean variance to every variance.

        It keeps directions that hold only noise, or nothing, from being blown up.
        """
        photos = sample(train)
        mean, spread = mean_and_spread(train, first)
        covariance = torch.zeros(len(mean), len(mean), dtype=torch.float64)
        for _, vectors in chunks(train.features, photos):
            centred = (first(vectors) - mean) / spread
            covariance += centred.T @ centred / len(photos)
        variances, axes = torch.linalg.eigh(covariance)
        variances, axes = variances.flip(0)[: self.width], axes.flip(1)[:, : self.width]
        floor = (shrinkage * variances.mean()).clamp_min(1e-12)
        self.mean.copy_(mean)
        damped = variances.clamp_min(0) + floor
        typical = (variances / damped).mean().clamp_min(1e-12)
        self.matrix.copy_(axes / (damped * typical).sqrt() / spread)

    def forward(self, vectors: Tensor) -> Tensor:
        return (vectors - self.mean) @ self.matrix
