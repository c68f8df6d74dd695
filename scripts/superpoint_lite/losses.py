"""The descriptor's contrastive loss and the detector's cross-entropy."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .network import CELL, sample_descriptors
from .targets import Agreement, splat

TEMPERATURE = 0.07
JITTER_PIXELS = 0.5
UNMATCHED_MASS = 0.3


def descriptor_loss(dense: Tensor, agreements: Sequence[Agreement]) -> tuple[Tensor, Tensor]:
    """Make each point pick its twin out of all the batch's points, in both directions.

    `dense` holds each pair's far view and then its near view. Also returns which points did pick their twin.
    """
    points = [torch.from_numpy(view) for agreement in agreements for view in agreement.points]
    sampled = [
        sample_descriptors(view, xy + JITTER_PIXELS * torch.randn_like(xy))
        for view, xy in zip(dense.unbind(), points, strict=True)
    ]
    similarity = torch.cat(sampled[0::2]) / TEMPERATURE @ torch.cat(sampled[1::2]).T
    twins = similarity.diagonal()
    loss = -(similarity.log_softmax(0).diagonal() + similarity.log_softmax(1).diagonal()).mean() / 2
    with torch.no_grad():
        matched = (twins >= similarity.amax(0)) & (twins >= similarity.amax(1))
    return loss, matched


def detector_loss(logits: Tensor, agreements: Sequence[Agreement], matched: Tensor) -> Tensor:
    """Teach the agreed keypoints, and those that were matched most, so that scores rank by usefulness."""
    masses = np.where(matched.numpy(), 1, UNMATCHED_MASS).astype(np.float32)
    targets, overlaps, start = [], [], 0
    for agreement in agreements:
        count = agreement.keypoints
        for points, overlap in zip(agreement.points, agreement.overlaps, strict=True):
            targets.append(splat(points[:count], masses[start : start + count], overlap.shape))
            overlaps.append(overlap)
        start += len(agreement.points[0])
    cells = functional.pixel_unshuffle(torch.from_numpy(np.stack(targets))[:, None], CELL)
    cells = torch.cat([cells, (1 - cells.sum(1, keepdim=True)).clamp(min=0)], 1)
    seen = functional.avg_pool2d(torch.from_numpy(np.stack(overlaps)), CELL) > 0.7
    return -(cells * logits.log_softmax(1)).sum(1)[seen].mean()
