"""Batch normalisation by the batch's own statistics, as four passes over (N, C, ...).

Forward: Moments, then Normalize. Backward: NormalizeSums, then NormalizeGrad. Each pair is a reduction and an
element-wise pass, which an engine can fuse with its neighbours.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from trivet.graph.op import Gradients, Op, Result, require, require_floats
from trivet.graph.shapes import Array, Shape
from trivet.graph.tensor import Tensor, apply

Values = TypeVar("Values", Tensor, Array)


def per_channel(values: Values, rank: int) -> Values:
    """A tensor or array of shape (C,), shaped to broadcast over (N, C, ...) of `rank` axes."""
    return values.reshape((1, values.shape[0], *(1,) * (rank - 2)))


def other_axes(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank))


def check_channels(x: Tensor, *statistics: tuple[Tensor, Shape]) -> None:
    """Each tensor must have its given leading shape, followed by x's channel count."""
    require_floats("batch normalisation", x, *(each for each, _ in statistics))
    require(x.ndim >= 2 and x.shape[1] != 0, f"batch normalisation needs (N, C, ...), got shape {x.shape}")
    for each, leading in statistics:
        require(
            each.shape == (*leading, x.shape[1]), f"per-channel shape {each.shape} does not fit {x.shape}"
        )


def _standardize(x: Array, moments: Array, eps: float) -> tuple[Array, Array]:
    """x with zero mean and unit variance, and the factor that gave it that variance."""
    factor = per_channel(1 / np.sqrt(moments[1] + eps), x.ndim)
    return (x - per_channel(moments[0], x.ndim)) * factor, factor


@dataclass(frozen=True)
class Moments(Op):
    """(2, C): each channel's mean and biased variance. Normalize's gradient accounts for them."""

    def infer(self, x: Tensor) -> Result:
        check_channels(x)
        return (2, x.shape[1]), x.dtype

    def reference(self, x: Array) -> Array:
        return np.stack([x.mean(other_axes(x.ndim), np.float64), x.var(other_axes(x.ndim), np.float64)])

    def gradient(self, dy: Tensor, y: Tensor, x: Tensor) -> Gradients:
        return (None,)


@dataclass(frozen=True)
class Normalize(Op):
    """(x - mean) / sqrt(variance + eps) * scale + shift, where `moments` are x's own."""

    eps: float

    def infer(self, x: Tensor, moments: Tensor, scale: Tensor, shift: Tensor) -> Result:
        check_channels(x, (moments, (2,)), (scale, ()), (shift, ()))
        return x.shape, x.dtype

    def reference(self, x: Array, moments: Array, scale: Array, shift: Array) -> Array:
        standard, _ = _standardize(x, moments, self.eps)
        return np.asarray(standard * per_channel(scale, x.ndim) + per_channel(shift, x.ndim))

    def gradient(
        self, dy: Tensor, y: Tensor, x: Tensor, moments: Tensor, scale: Tensor, shift: Tensor
    ) -> Gradients:
        sums = apply(NormalizeSums(self.eps), dy, x, moments)
        return apply(NormalizeGrad(self.eps), dy, x, moments, sums, scale), None, sums[1], sums[0]


@dataclass(frozen=True)
class NormalizeSums(Op):
    """(2, C): each channel's sum of dy, and of dy times the standardised x."""

    eps: float

    def infer(self, dy: Tensor, x: Tensor, moments: Tensor) -> Result:
        check_channels(x, (moments, (2,)))
        require((dy.shape, dy.dtype) == (x.shape, x.dtype), f"shapes {dy.shape} and {x.shape} differ")
        return moments.shape, x.dtype

    def reference(self, dy: Array, x: Array, moments: Array) -> Array:
        standard, _ = _standardize(x, moments, self.eps)
        return np.stack([each.sum(other_axes(x.ndim), np.float64) for each in (dy, dy * standard)])


@dataclass(frozen=True)
class NormalizeGrad(Op):
    """Normalize's gradient for x, including the paths through the mean and the variance."""

    eps: float

    def infer(self, dy: Tensor, x: Tensor, moments: Tensor, sums: Tensor, scale: Tensor) -> Result:
        check_channels(x, (moments, (2,)), (sums, (2,)), (scale, ()))
        require((dy.shape, dy.dtype) == (x.shape, x.dtype), f"shapes {dy.shape} and {x.shape} differ")
        return x.shape, x.dtype

    def reference(self, dy: Array, x: Array, moments: Array, sums: Array, scale: Array) -> Array:
        standard, factor = _standardize(x, moments, self.eps)
        mean_dy, mean_product = (per_channel(row / (x.size // x.shape[1]), x.ndim) for row in sums)
        return np.asarray((dy - mean_dy - standard * mean_product) * factor * per_channel(scale, x.ndim))
