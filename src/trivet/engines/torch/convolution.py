"""Convolution and its gradients."""

from __future__ import annotations

import torch
from torch import Tensor

from trivet.engines.torch.images import blank, laid_out, pad, padded, unpad
from trivet.graph import Shape
from trivet.graph.ops.window import Window


class Convolution:
    def __init__(self, window: Window, groups: int) -> None:
        # PyTorch pads both sides alike, so what one side has more is added beforehand.
        shared = [min(sides) for sides in window.padding]
        self._uneven = [
            (before - n, after - n) for (before, after), n in zip(window.padding, shared, strict=True)
        ]
        self._settings = (window.stride, shared, window.dilation, False, (0,) * window.rank, groups)

    def forward(self, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
        flat = None if bias is None else bias.reshape(-1).contiguous()
        return torch.convolution(laid_out(pad(x, self._uneven)), laid_out(w), flat, *self._settings)

    def input_gradient(self, shape: Shape, dy: Tensor, w: Tensor) -> Tensor:
        """For an input of `shape`."""
        dx, _, _ = self._backward(dy, blank(dy, padded(shape, self._uneven)), laid_out(w), True, False, False)
        return unpad(dx, self._uneven)

    def gradients(
        self, shape: Shape, has_bias: bool, x: Tensor, dy: Tensor, w: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """For the input if `w` is given, for weights of `shape`, and for a bias if there is one."""
        weights = blank(dy, shape) if w is None else laid_out(w)
        dx, dw, dbias = self._backward(
            dy, laid_out(pad(x, self._uneven)), weights, w is not None, True, has_bias
        )
        return dx if w is None else unpad(dx, self._uneven), dw, dbias

    def _backward(self, dy: Tensor, x: Tensor, w: Tensor, *wanted: bool) -> tuple[Tensor, ...]:
        backward = torch.ops.aten.convolution_backward.default
        return tuple(backward(laid_out(dy), x, w, w.shape[:1], *self._settings, wanted))
