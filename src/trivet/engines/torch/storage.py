"""Where PyTorch finds a variable's values: in the variable's own array, or in a copy on a GPU."""

from __future__ import annotations

import weakref

import torch

from trivet.engines.torch.images import laid_out
from trivet.graph import Array, Variable


class Shared:
    """A tensor over the variable's own memory, which another engine may move."""

    def __init__(self) -> None:
        self._array: Array | None = None

    def current(self, variable: Variable, *, will_change: bool) -> torch.Tensor:
        if variable.value is not self._array:
            self._array, self._tensor = variable.value, torch.from_numpy(variable.value)
        return self._tensor


class Borrowed:
    """A copy at a fixed address. It is fetched back when `Variable.value` is next used, and not before."""

    def __init__(self, variable: Variable, device: torch.device) -> None:
        self._tensor = laid_out(torch.from_numpy(variable.value).to(device, copy=True))
        self._is_changed = False

    def current(self, variable: Variable, *, will_change: bool) -> torch.Tensor:
        if variable.borrower is not self:  # whoever used the array may have written to it
            self._tensor.copy_(torch.from_numpy(variable.value))
            variable.lend(self)
        self._is_changed |= will_change
        return self._tensor

    def give_back(self, array: Array) -> None:
        if self._is_changed:
            torch.from_numpy(array).copy_(self._tensor)
            self._is_changed = False


class Storage:
    """An engine's tensor for each variable, which all its programs share."""

    def __init__(self, device: torch.device, *, copies: bool) -> None:
        self._device, self._copies = device, copies
        # By identity, since `==` on variables compares their elements.
        self._homes: dict[int, tuple[weakref.ref[Variable], Shared | Borrowed]] = {}

    def home(self, variable: Variable) -> Shared | Borrowed:
        key, homes = id(variable), self._homes
        if key not in homes:
            home = Borrowed(variable, self._device) if self._copies else Shared()
            homes[key] = weakref.ref(variable, lambda _: homes.pop(key, None)), home
        return homes[key][1]

    def close(self) -> None:
        for reference, _ in list(self._homes.values()):
            if (variable := reference()) is not None:
                variable.recall()
        self._homes.clear()
