"""ELVis the published way: one row per (user, photo) pair, through the concatenating network."""

import time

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


def seconds_per_epoch(features: Tensor, users: int, positives: int, dim: int, steps: int) -> float:
    """Time some steps on shuffled rows, indexed straight from the tensor, and scale them up."""
    model = RowByRowElvis(users, features.shape[1], dim)
    optimiser = torch.optim.Adam(model.parameters(), 5e-4)
    labels = (torch.arange(ROWS_A_BATCH) % 2).float()
    batches = [
        (torch.randint(users, (ROWS_A_BATCH,)), torch.randint(len(features), (ROWS_A_BATCH,)))
        for _ in range(1 + steps)
    ]
    ends = []
    for user, photo in batches:
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(
            model(user, features[photo]), labels
        ).backward()
        optimiser.step()
        ends.append(time.process_time())
    return (ends[-1] - ends[0]) / steps * positives * ROWS_A_POSITIVE / ROWS_A_BATCH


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
