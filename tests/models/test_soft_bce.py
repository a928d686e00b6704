import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from puelvis.models.losses import BCE, SoftBCE


def test_a_draws_label_is_one_minus_its_weight():
    torch.manual_seed(0)
    positive, negative, weights = torch.randn(6), torch.randn(6, 4), torch.rand(6, 4)
    weights[:, 3] = 0  # Masked.
    scores = torch.cat([positive.repeat(3), negative[:, :3].flatten()])
    labels = torch.cat([torch.ones(18), 1 - weights[:, :3].flatten()])
    expected = binary_cross_entropy_with_logits(scores, labels)
    torch.testing.assert_close(SoftBCE()(positive, negative, weights), expected)

    plain = weights.ceil()
    torch.testing.assert_close(*(loss()(positive, negative, plain) for loss in (SoftBCE, BCE)))
