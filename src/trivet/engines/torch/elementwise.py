"""Element-wise kernels, with NumPy's results where PyTorch's differ."""

from __future__ import annotations

import torch
from torch import Tensor

from trivet.engines.torch.calls import Kernel
from trivet.graph import ops
from trivet.graph.shapes import size_of


def _sign(x: Tensor) -> Tensor:
    return torch.where(x.isnan(), x, x.sign())


def _floor_divide(a: Tensor, b: Tensor) -> Tensor:
    if a.is_floating_point():
        return torch.floor_divide(a, b)
    # The processor traps on a division by 0, and on the least integer divided by -1.
    traps = (b == 0) | (b == -1)
    return torch.where(traps, a * b, torch.floor_divide(a, torch.where(traps, 1, b)))


_OWN: dict[str, Kernel] = {
    "sign": _sign,
    "floor_divide": _floor_divide,
    "power": torch.pow,
    "equal": torch.eq,
}

IN_PLACE: dict[str, Kernel] = {
    "relu": Tensor.relu_,
    "add": Tensor.add_,
    "subtract": Tensor.sub_,
    "multiply": Tensor.mul_,
    "divide": Tensor.div_,
}
"""These overwrite their first argument."""


def function(name: str) -> Kernel:
    return _OWN.get(name) or getattr(torch, name)


def _signed(word: int) -> int:
    return word - (word >> 31 << 32)


def _shifted(bits: Tensor, places: int) -> Tensor:
    """An unsigned word's right shift. PyTorch computes little in uint32, so words are held in int32."""
    return (bits >> places).bitwise_and_((1 << 32 - places) - 1)


def _mix(bits: Tensor) -> Tensor:
    bits = _shifted(bits, 16).bitwise_xor_(bits).mul_(_signed(0x85EBCA6B))
    bits = _shifted(bits, 13).bitwise_xor_(bits).mul_(_signed(0xC2B2AE35))
    return _shifted(bits, 16).bitwise_xor_(bits)


def random_uniform(op: ops.RandomUniform, device: torch.device) -> Kernel:
    """The reference's values, bit for bit."""
    stream = torch.tensor(op.stream, dtype=torch.int32, device=device)
    salted = _mix(stream + _signed(0x7F4A7C15))

    def draw(key: Tensor) -> Tensor:
        seed, step = key
        keys = torch.stack([_mix(seed + _signed(0x9E3779B9)) + step, salted + seed])
        inner, outer = _mix(_mix(keys) + torch.stack([stream, step]))
        counts = torch.arange(size_of(op.shape), dtype=torch.int32, device=device)
        bits = _mix(_mix(counts.add_(inner)).bitwise_xor_(outer))
        return _shifted(bits, 8).float().mul_(2.0**-24).view(op.shape)

    return draw
