"""Rewrites a graph into the ops that have kernels.

Batch normalisation becomes passes of its kernel. A bias or a residual, and a ReLU, move into the product or
the normalisation before them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from trivet.engines.native import normalization
from trivet.engines.native.products import depth_parts
from trivet.errors import SettingError
from trivet.graph import Program, Tensor, ops, originating, topological_order, tracing
from trivet.graph.op import Op
from trivet.graph.shapes import DOUBLE


@dataclass(frozen=True)
class ProductWithEpilogue(Op):
    """A Conv or MatMul of the first two inputs, plus a bias if there is a third, then perhaps a ReLU."""

    product: Op
    relu: bool = False


def in_creation_order(results: list[Tensor]) -> list[Tensor]:
    """Autodiff makes each layer's gradients together, so in this order activations are freed soonest."""
    return sorted(topological_order(results), key=lambda node: (bool(node.inputs), node.serial))


_EXPANSIONS: dict[type[Op], Callable[..., Tensor]] = {
    ops.Moments: normalization.moments,
    ops.Normalize: normalization.normalize,
    ops.NormalizeSums: normalization.sums,
    ops.NormalizeGrad: normalization.gradient,
    ops.StopGradient: lambda op, x: x,
    ops.BatchSize: lambda op: ops.full((), op.value, "int32"),
}


def _with_epilogue(node: Tensor, product: Tensor, *bias: Tensor) -> Tensor | None:
    """`node`, a sum or a ReLU of `product`, as part of that product, if it can be."""
    fused = product.op
    if any(operand.size == 0 for operand in product.inputs):
        return None  # a sum of nothing has no kernel call to join
    if isinstance(fused, ops.MatMul):
        rows, depths = product.inputs[0].shape[-2:]
        if depth_parts(rows, depths, product.shape[-1]) > 1:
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
    return Tensor(replace(fused, relu=not bias), product.inputs + bias, node.shape, node.dtype)


def _fused(node: Tensor, inputs: tuple[Tensor, ...], is_sole_user: list[bool]) -> Tensor | None:
    """`node` as the epilogue of an input that nothing else reads, if it can be."""
    if node.op in (ops.Elementwise("add"), ops.Elementwise("relu")):
        for position, producer in enumerate(inputs):
            others = inputs[:position] + inputs[position + 1 :]
            if is_sole_user[position]:
                with originating(*producer.origin):
                    fused = normalization.with_epilogue(producer, *others)
                    if fused is not None or (fused := _with_epilogue(node, producer, *others)) is not None:
                        return fused
    return None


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
                else:
                    # StopGradient is replaced by its input, which may have other users.
                    alone = [
                        uses[each] == 1 and not isinstance(each.op, ops.StopGradient) for each in node.inputs
                    ]
                    result = _fused(node, inputs, alone)
                if result is None:
                    result = Tensor(op, inputs, node.shape, node.dtype) if inputs else node
            new[node] = result
    return new
