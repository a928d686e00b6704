"""ELVis the published way: one row per (user, photo) pair, through the concatenating network."""

import time
from collections.abc import Iterator
from itertools import count

import torch
from torch import Tensor, nn

ROWS_A_BATCH = 32_768
ROWS_A_POSITIVE = 40


class RowByRowElvis(nn.Module):
    def __init__(self, users: int, features: int, dim: int) -> None:
        super().__init__()
        self.users, self.photos = nn.Embedding(users, dim), nn.Linear(features, dim)
        self.head = nn.Sequential(
            nn.ReLU(),
            nn.Dropout(0.2),
            nn.Linear(2 * dim, dim),
            nn.ReLU(),
            nn.Dropout(0.2),
            nn.Linear(dim, 1),
        )

    def forward(self, users: Tensor, vectors: Tensor) -> Tensor:
        return self.head(torch.cat([self.users(users), self.photos(vectors)], dim=1)).squeeze(1)


def epoch_seconds(features: Tensor, users: int, positives: int, dim: int) -> Iterator[float]:
    """Time a step on shuffled rows, indexed straight from the tensor, and scale it to an epoch."""
    model = RowByRowElvis(users, features.shape[1], dim)
    optimiser = torch.optim.Adam(model.parameters(), 5e-4)
    labels = (torch.arange(ROWS_A_BATCH) % 2).float()
    for step in count():
        user, photo = (torch.randint(size, (ROWS_A_BATCH,)) for size in (users, len(features)))
        start = time.process_time()
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(
            model(user, features[photo]), labels
        ).backward()
        optimiser.step()
        if step:  # The first allocates Adam's state.
            yield (time.process_time() - start) * positives * ROWS_A_POSITIVE / ROWS_A_BATCH


def floor_per_epoch(positives: int, features: int, dim: int, batch: int) -> float:
    """Time one forward and one weight-gradient projection per photo, and nothing else."""
    vectors, weight, gradient = (
        torch.rand(batch, features),
        torch.rand(dim, features),
        torch.rand(batch, dim),
    )
    times = []
    for _ in range(30):
        start = time.process_time()
        vectors @ weight.T, gradient.T @ vectors
        times.append(time.process_time() - start)
    return sorted(times)[len(times) // 2] * positives / batch
