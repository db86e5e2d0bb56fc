"""Rewrites a graph into the ops that have kernels.

Batch normalisation becomes element-wise ops and sums, which fuse with their neighbours. A bias and a ReLU
move into the product before them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from trivet.engines.native.products import depth_parts
from trivet.errors import SettingError
from trivet.graph import Program, Tensor, ops, originating, topological_order, tracing
from trivet.graph.op import Op
from trivet.graph.ops import other_axes, per_channel
from trivet.graph.shapes import DOUBLE


@dataclass(frozen=True)
class ProductWithEpilogue(Op):
    """A Conv or MatMul of the first two inputs, plus a bias if there is a third, then perhaps a ReLU."""

    product: Op
    relu: bool = False


def in_creation_order(results: list[Tensor]) -> list[Tensor]:
    """Autodiff makes each layer's gradients together, so in this order activations are freed soonest."""
    return sorted(topological_order(results), key=lambda node: (bool(node.inputs), node.serial))


def _channel_sums(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Both tensors exist before either sum does, so one pass computes them all."""
    return first.sum(other_axes(first.ndim)), second.sum(other_axes(first.ndim))


def _moments(op: ops.Moments, x: Tensor) -> Tensor:
    # Measuring from a value of the data keeps a large mean from cancelling the variance's digits.
    anchor = x[(0, slice(None), *(size // 2 for size in x.shape[2:]))]
    offsets = x - per_channel(anchor, x.ndim)
    mean, mean_square = (total * (x.shape[1] / x.size) for total in _channel_sums(offsets, offsets * offsets))
    return ops.stack([anchor + mean, ops.relu(mean_square - mean * mean)])


def _centered(x: Tensor, moments: Tensor) -> Tensor:
    return x - per_channel(moments[0], x.ndim)


def _normalize(op: ops.Normalize, x: Tensor, moments: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    factor = per_channel(scale / ops.sqrt(moments[1] + op.eps), x.ndim)
    return _centered(x, moments) * factor + per_channel(shift, x.ndim)


def _normalize_sums(op: ops.NormalizeSums, dy: Tensor, x: Tensor, moments: Tensor) -> Tensor:
    plain, weighted = _channel_sums(dy, _centered(x, moments) * dy)
    return ops.stack([plain, weighted / ops.sqrt(moments[1] + op.eps)])


def _normalize_grad(
    op: ops.NormalizeGrad, dy: Tensor, x: Tensor, moments: Tensor, sums: Tensor, scale: Tensor
) -> Tensor:
    deviation, share = ops.sqrt(moments[1] + op.eps), x.shape[1] / x.size
    offset, slope, factor = (
        per_channel(each, x.ndim)
        for each in (sums[0] * share, sums[1] * share / deviation, scale / deviation)
    )
    return (dy - (_centered(x, moments) * slope + offset)) * factor


_EXPANSIONS: dict[type[Op], Callable[..., Tensor]] = {
    ops.Moments: _moments,
    ops.Normalize: _normalize,
    ops.NormalizeSums: _normalize_sums,
    ops.NormalizeGrad: _normalize_grad,
    ops.StopGradient: lambda op, x: x,
    ops.BatchSize: lambda op: ops.full((), op.value, "int32"),
}


def _with_epilogue(node: Tensor, product: Tensor, *bias: Tensor) -> Tensor | None:
    """`node`, a sum or a ReLU of `product`, as part of that product, if it can be."""
    fused = product.op
    if isinstance(fused, ops.MatMul) and product.size and depth_parts(*product.inputs[0].shape[-2:], product.shape[-1]) > 1:
        return None  # the sum is not complete until its parts are added up
    if isinstance(fused, ops.Conv | ops.MatMul):
        fused = ProductWithEpilogue(fused)
    if not isinstance(fused, ProductWithEpilogue) or fused.relu or product.shape != node.shape:
        return None
    if bias:
        axis = 1 if isinstance(fused.product, ops.Conv) else node.ndim - 1
        expected = tuple(size if each == axis else 1 for each, size in enumerate(node.shape))
        if len(product.inputs) > 2 or (1,) * (node.ndim - bias[0].ndim) + bias[0].shape != expected:
            return None
    with originating(*product.origin):
        return Tensor(replace(fused, relu=not bias), product.inputs + bias, node.shape, node.dtype)


def _check_type(node: Tensor) -> None:
    if node.dtype == DOUBLE:
        raise SettingError(
            f"{node.origin.path or 'the model'} uses float64, which the native engine does not run. "
            'Use float32, or engine="reference"'
        )


def rewrite(program: Program) -> dict[Tensor, Tensor]:
    """Each node's replacement. Leaves stay as they are."""
    nodes = in_creation_order(program.results())
    uses = Counter([*program.results(), *(operand for node in nodes for operand in node.inputs)])
    new: dict[Tensor, Tensor] = {}
    with tracing():
        for node in nodes:
            _check_type(node)
            op: Any = node.op
            inputs = tuple(new[operand] for operand in node.inputs)
            result = None
            with originating(*node.origin):
                if type(op) in _EXPANSIONS and 0 not in (node.size, *(each.size for each in inputs)):
                    result = _EXPANSIONS[type(op)](op, *inputs)
                    uses[node] += 1  # the replacement may have other users, so nothing merges into it
                elif op in (ops.Elementwise("add"), ops.Elementwise("relu")) and uses[node.inputs[0]] == 1:
                    result = _with_epilogue(node, *inputs)
                if result is None:
                    result = Tensor(op, inputs, node.shape, node.dtype) if inputs else node
            new[node] = result
    return new
