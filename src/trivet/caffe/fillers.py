"""Caffe's fillers, as initializers."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from trivet.caffe.prototxt import nearest
from trivet.caffe.schema import Message
from trivet.errors import SettingError
from trivet.graph import Array, Shape
from trivet.graph.op import require
from trivet.nn import init

Filler: TypeAlias = Callable[[Shape, "np.random.Generator"], Array]

_FANS: tuple[init.Fan, ...] = ("fan_in", "fan_out", "average")


def _sparse(dense: Filler, kept: int, shape: Shape, generator: np.random.Generator) -> Array:
    """Each input keeps `kept` of its weights, on average."""
    require(shape, "a sparse filler needs a blob with at least one axis")
    return dense(shape, generator) * (generator.random(shape, np.float32) < kept / shape[0])


def _gaussian(settings: Message) -> Filler:
    dense = init.Normal(mean=settings.mean, std=settings.std)
    return dense if settings.sparse < 0 else partial(_sparse, dense, settings.sparse)


def _positive_unitball(shape: Shape, generator: np.random.Generator) -> Array:
    values = np.asarray(generator.random(shape, np.float32))
    return np.asarray(values / values.sum(tuple(range(1, len(shape))), keepdims=True))


def _bilinear(shape: Shape, generator: np.random.Generator) -> Array:
    require(
        len(shape) == 4 and shape[2] == shape[3],
        f"the bilinear filler needs square kernels, but the blob has shape {shape}",
    )
    factor = math.ceil(shape[3] / 2)
    centre = (2 * factor - 1 - factor % 2) / (2 * factor)
    ramp = 1 - np.abs(np.arange(shape[3]) / factor - centre)
    return np.broadcast_to(np.outer(ramp, ramp), shape).astype(np.float32)


_FILLERS: dict[str, Callable[[Message], Filler]] = {
    "constant": lambda settings: init.Constant(settings.value),
    "uniform": lambda settings: init.Uniform(settings.min, settings.max),
    "gaussian": _gaussian,
    "xavier": lambda settings: init.Xavier(mode=_FANS[settings.variance_norm]),
    "msra": lambda settings: init.He(mode=_FANS[settings.variance_norm]),
    "positive_unitball": lambda _: _positive_unitball,
    "bilinear": lambda _: _bilinear,
}


def filler(settings: Message) -> Filler:
    """The function that a FillerParameter describes."""
    if settings.type not in _FILLERS:
        raise SettingError(f'unknown filler type "{settings.type}". {nearest(settings.type, _FILLERS)}')
    if settings.sparse != -1 and (settings.type != "gaussian" or settings.sparse < 0):
        raise SettingError("`sparse` is a count of weights, and only for the gaussian filler. Remove it.")
    return _FILLERS[settings.type](settings)
