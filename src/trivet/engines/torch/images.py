"""The layout and padding of (N, C, *spatial) tensors, as convolution and pooling need them."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

Sides = Sequence[tuple[int, int]]


def layout(rank: int) -> torch.memory_format:
    """Pictures keep their channels last, which both oneDNN and cuDNN work on without reordering."""
    return torch.channels_last if rank == 4 else torch.contiguous_format


def laid_out(x: Tensor) -> Tensor:
    # `to` leaves a strided or stretched tensor alone, and `contiguous` one with a single channel.
    order = layout(x.ndim)
    return x.to(memory_format=order).contiguous(memory_format=order)


def blank(like: Tensor, shape: Sequence[int]) -> Tensor:
    """For a backward kernel's argument of which only the shape and layout are read."""
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=layout(len(shape)))


def pad(x: Tensor, sides: Sides, value: float = 0) -> Tensor:
    widths = [width for pair in reversed(sides) for width in pair]
    return torch.nn.functional.pad(x, widths, value=value) if any(widths) else x


def padded(shape: Sequence[int], sides: Sides) -> tuple[int, ...]:
    return (*shape[:2], *(size + sum(pair) for size, pair in zip(shape[2:], sides, strict=True)))


def unpad(x: Tensor, sides: Sides) -> Tensor:
    return pad(x, [(-before, -after) for before, after in sides])
