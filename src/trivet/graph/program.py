"""Programs, the unit that engines compile, and their evaluation by the ops' NumPy references."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from trivet.errors import ShapeError
from trivet.graph.shapes import Array, convert, is_open
from trivet.graph.tensor import Input, Known, Tensor, Variable, compute, topological_order

Compute = Callable[[Tensor, list[Array]], Array]


@dataclass(frozen=True, eq=False)
class Program:
    """A graph of concrete shapes with named inputs and outputs, which may also update variables.

    Everything is computed from the variables' old values, and the updates then take effect together.
    """

    inputs: Mapping[str, Input]
    outputs: Mapping[str, Tensor]
    updates: Mapping[Variable, Tensor] = field(default_factory=dict)
    guard: Tensor | None = None
    """One float, usually the loss. Unless it is finite no variable changes; outputs are still returned."""

    def __post_init__(self) -> None:
        for variable, value in self.updates.items():
            if (value.shape, value.dtype) != (variable.shape, variable.dtype):
                raise ShapeError(
                    f"a {variable.dtype} variable of shape {variable.shape} "
                    f"cannot be updated with {value.dtype} of shape {value.shape}"
                )
        if self.guard is not None and (self.guard.size != 1 or self.guard.dtype.kind != "f"):
            raise ShapeError(f"a guard is one float, got {self.guard.dtype} of shape {self.guard.shape}")
        given = set(self.inputs.values())
        for node in self.nodes():
            if any(map(is_open, node.shape)):
                raise ShapeError(
                    f"a program needs a concrete batch size, but a tensor has shape {node.shape}"
                )
            if isinstance(node, Input) and node not in given:
                raise ShapeError(
                    f"a tensor of shape {node.shape} is left over from an earlier call of the model. "
                    "A block must not keep tensors from one call of `forward` to the next"
                )

    def results(self) -> list[Tensor]:
        guards = [] if self.guard is None else [self.guard]
        return [*guards, *self.outputs.values(), *self.updates.values()]

    def nodes(self) -> list[Tensor]:
        return topological_order(self.results())


def check_fed_shape(placeholder: Tensor, array: Array) -> None:
    if array.shape != placeholder.shape:
        raise ShapeError(f"expected an array of shape {placeholder.shape}, got {array.shape}")


def evaluate(
    outputs: Sequence[Tensor], feeds: Mapping[Input, Array] | None = None, compute: Compute = compute
) -> list[Array]:
    """New arrays with the values of `outputs`, given arrays for the inputs they depend on."""
    order = topological_order(outputs)
    uses_left = Counter([*outputs, *(operand for node in order for operand in node.inputs)])
    values: dict[Tensor, Array] = {}
    for placeholder, given in (feeds or {}).items():
        array = np.asarray(given)
        check_fed_shape(placeholder, array)
        values[placeholder] = convert(array, placeholder.dtype)
    for node in order:
        if isinstance(node, Known):
            values[node] = node.value
        elif node not in values:
            if isinstance(node, Input):
                raise ShapeError(f"no array was given for the input of shape {node.shape}")
            values[node] = compute(node, [values[operand] for operand in node.inputs])
            for operand in node.inputs:
                uses_left[operand] -= 1
                if not uses_left[operand]:
                    del values[operand]
    return [np.array(values[output], order="C") for output in outputs]
