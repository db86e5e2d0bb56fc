"""Batch normalisation: PyTorch's one kernel forward and one backward, which the graph has as two ops each."""

from __future__ import annotations

import torch
from torch import Tensor

from trivet.engines.torch.images import laid_out
from trivet.graph.ops.normalization import other_axes


def forward(eps: float, x: Tensor, scale: Tensor, shift: Tensor) -> tuple[Tensor, Tensor]:
    """The result, and the moments: (2, C)."""
    # With a momentum of 1 the running statistics become the batch's own, though the variance is unbiased.
    moments, count = x.new_zeros(2, x.shape[1]), x.numel() // x.shape[1]
    mean, variance = moments
    y, _, _ = torch.native_batch_norm(
        laid_out(x), scale.contiguous(), shift.contiguous(), mean, variance, True, 1.0, eps
    )
    variance.mul_((count - 1) / count)
    return y, moments


def moments(x: Tensor) -> Tensor:
    """For statistics that no normalisation goes with."""
    return torch.stack(torch.var_mean(x, other_axes(x.ndim), correction=0)[::-1])


def backward(
    eps: float, needs_dx: bool, dy: Tensor, x: Tensor, moments: Tensor, scale: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The gradient for x, and the sums that are the gradients of the shift and the scale: (2, C)."""
    mean, variance = moments
    scale = torch.ones_like(mean) if scale is None else scale.contiguous()
    dx, dscale, dshift = torch.ops.aten.native_batch_norm_backward.default(
        laid_out(dy),
        laid_out(x),
        scale,
        None,
        None,
        mean,
        (variance + eps).rsqrt_(),
        True,
        eps,
        (needs_dx, True, True),
    )
    return dx, torch.stack([dshift, dscale])
