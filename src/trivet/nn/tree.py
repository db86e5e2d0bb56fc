"""Inputs and outputs of blocks: tensors or arrays, alone or nested in dicts, tuples and lists."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from trivet.graph import Input, Tensor, tensor
from trivet.graph.shapes import element_type


def _is_numbers(value: Any) -> bool:
    """Whether `value` is an array written as nested lists, such as [[1, 2]]."""
    if not isinstance(value, list) or not value:
        return False
    return isinstance(value[0], int | float | np.generic) or _is_numbers(value[0])


def map_tensors(function: Callable[[Any], Any], tree: Any) -> Any:
    """`tree` with `function` applied to each tensor and array. Anything else stays as it is."""
    if isinstance(tree, Tensor | np.ndarray | np.generic):
        return function(tree)
    if _is_numbers(tree):
        return function(np.asarray(tree))
    if isinstance(tree, Mapping):
        return {key: map_tensors(function, value) for key, value in tree.items()}
    if isinstance(tree, tuple | list):
        items = [map_tensors(function, value) for value in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    return tree


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_tensors(found.append, tree)
    return found


def as_tensors(tree: Any) -> Any:
    return map_tensors(tensor, tree)


def placeholders(examples: Any) -> Any:
    """An Input in place of each example."""
    return map_tensors(lambda example: Input(example.shape, element_type(example.dtype)), examples)


def describe_shapes(tree: Any) -> str:
    return " and ".join(str(leaf.shape) for leaf in leaves(tree))
