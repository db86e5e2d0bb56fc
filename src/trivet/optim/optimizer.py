"""What all update rules share: the rate, clipping, decay and per-parameter settings."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from trivet.errors import SettingError
from trivet.graph import Tensor, Variable, ops, originating
from trivet.machine import require_memory
from trivet.optim.schedules import Schedule
from trivet.settings import matches, number, one_of, require_match

State: TypeAlias = dict[str, Tensor]

_MODEL_WIDE = ("lr", "clip_norm", "per_parameter")


@dataclass(frozen=True)
class Optimizer:
    """A pure rule from a weight, its gradient and its state to their next values.

    A step clips the gradients, adds decay, and applies the rule. A new rule is a frozen dataclass that
    defines `update`, and `initial_state` if it has state.
    """

    lr: float | Schedule
    _: KW_ONLY
    weight_decay: float = 0.0
    """L2 decay: this times the weight is added to its gradient."""
    l1_decay: float = 0.0
    """This times the weight's sign is added to its gradient."""
    clip_norm: float | None = None
    """The largest L2 norm of all gradients together; beyond it they are scaled down."""
    clip_value: float | None = None
    """The largest magnitude of any element of a gradient, after `clip_norm`."""
    lr_multiplier: float = 1.0
    """At 0, the parameter is left alone and stays out of the clipping norm."""
    decay_multiplier: float = 1.0
    per_parameter: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, hash=False)
    """Other settings for the parameters that a glob pattern names. A later pattern overrides an earlier."""

    _decouples_decay: ClassVar[bool] = False

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        # Here, since PyTorch's `SGD(model.parameters(), lr=0.1)` would not get as far as `__post_init__`.
        lr = arguments[0] if arguments else keywords.get("lr", 0)
        if not (isinstance(lr, Schedule) or np.isscalar(lr)):
            raise SettingError(
                f"an optimizer's first argument is its learning rate, a number or a schedule, as in "
                f"{cls.__name__}(0.01); got a {type(lr).__name__}. The Trainer finds the parameters"
            )
        return super().__new__(cls)

    def __post_init__(self) -> None:
        if not isinstance(self.lr, Schedule):
            number("lr", self.lr)
        for name in "weight_decay", "l1_decay", "lr_multiplier", "decay_multiplier":
            number(name, getattr(self, name))
        for name in "clip_norm", "clip_value":
            if getattr(self, name) is not None:
                number(name, getattr(self, name), strict=True)
        adjustable = [each.name for each in fields(self) if each.name not in _MODEL_WIDE]
        for pattern, settings in self.per_parameter.items():
            if not isinstance(settings, Mapping):
                raise SettingError('per_parameter maps patterns to settings: {"head": {"lr_multiplier": 10}}')
            for name in settings:
                one_of(f"a setting for {pattern!r}", name, adjustable)
            replace(self, per_parameter={}, **settings)  # checks the values

    def initial_state(self) -> dict[str, float]:
        """The name and first value of each array that the rule keeps beside a weight."""
        return {}

    def scalars(self, lr: Tensor, step: Tensor) -> tuple[Tensor, ...]:
        """What `update` needs of the rate and the step count. Computed once for all weights."""
        return (lr,)

    def update(
        self, weight: Tensor, grad: Tensor, state: State, *scalars: Any, **_: Any
    ) -> tuple[Tensor, State]:
        """The next weight and state, in element-wise ops."""
        raise NotImplementedError

    def rate(self, step: int, total_steps: int | None = None) -> float:
        """The learning rate after `step` updates of a run of `total_steps`."""
        return float(self.lr.rate(step, total_steps) if isinstance(self.lr, Schedule) else self.lr)

    def start(self, weights: Mapping[str, Variable]) -> dict[str, Variable]:
        """Fresh state for `weights`, named like "head.bias.velocity"."""
        for pattern in self.per_parameter:
            require_match(pattern, weights, "parameter in training")
        slots = [
            (f"{path}.{slot}", weights[path], value)
            for path, rule in self._rules(weights).items()
            for slot, value in rule.initial_state().items()
        ]
        sized = [*weights.values(), *(weight for _, weight, _ in slots)]
        require_memory(
            sum(each.size * each.dtype.itemsize for each in sized),
            f"this model with the state of {type(self).__name__}",
            "Use a smaller model, freeze part of it, or use SGD",
        )
        return {
            name: Variable(np.broadcast_to(value, weight.shape), dtype=weight.dtype, like=weight)
            for name, weight, value in slots
        }

    def updates(
        self,
        weights: Mapping[str, Variable],
        grads: Mapping[str, Tensor | None],
        state: Mapping[str, Variable],
        lr: Tensor,
        step: Tensor,
    ) -> dict[Variable, Tensor]:
        """The next value of each weight that has a gradient, and of its state. `step` counts from 0."""
        rules = self._rules(weights)
        given = {path: grad for path in rules if (grad := grads.get(path)) is not None}
        updates: dict[Variable, Tensor] = {}
        scalars: dict[int, tuple[Tensor, ...]] = {}
        with originating("", "update"):
            for path, grad in self._clipped(given).items():
                rule, weight = rules[path], weights[path]
                if id(rule) not in scalars:
                    rate = lr if rule.lr_multiplier == 1 else lr * rule.lr_multiplier
                    scalars[id(rule)] = rule.scalars(rate, step)
                slots = {slot: state[f"{path}.{slot}"] for slot in rule.initial_state()}
                with originating(path.rpartition(".")[0]):
                    grad = rule._regularized(weight, grad)
                    updates[weight], new_state = rule.update(weight, grad, dict(slots), *scalars[id(rule)])
                updates.update({slots[slot]: value for slot, value in new_state.items()})
        return updates

    def describe(self) -> dict[str, Any]:
        """The rule's name and settings, fit for JSON."""
        return _describe(self)  # type: ignore[no-any-return]

    def _rules(self, weights: Mapping[str, Variable]) -> dict[str, Self]:
        """The rule for each weight that may move. Weights with the same settings share one."""
        rules: dict[str, Self] = {}
        distinct: dict[str, Self] = {}
        for path in weights:
            settings: dict[str, Any] = {}
            for pattern, more in self.per_parameter.items():
                if matches(path, pattern):
                    settings.update(more)
            if (key := repr(settings)) not in distinct:
                distinct[key] = replace(self, per_parameter={}, **settings)
            if distinct[key].lr_multiplier:
                rules[path] = distinct[key]
        return rules

    def _clipped(self, grads: dict[str, Tensor]) -> dict[str, Tensor]:
        if self.clip_norm is None or not grads:
            return grads
        norm = ops.sqrt(functools.reduce(ops.add, [(grad * grad).sum() for grad in grads.values()]))
        factor = self.clip_norm / ops.maximum(norm, self.clip_norm)
        return {path: grad * factor for path, grad in grads.items()}

    def _regularized(self, weight: Tensor, grad: Tensor) -> Tensor:
        if self.clip_value is not None:
            grad = ops.clip(grad, -self.clip_value, self.clip_value)
        if (l2 := self.weight_decay * self.decay_multiplier) and not self._decouples_decay:
            grad = grad + weight * l2
        if l1 := self.l1_decay * self.decay_multiplier:
            grad = grad + ops.sign(weight) * l1
        return grad


def _describe(value: Any) -> Any:
    if isinstance(value, Optimizer | Schedule):
        return {"type": type(value).__name__, **_describe(vars(value))}
    if isinstance(value, Mapping):
        return {str(key): _describe(each) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return [_describe(each) for each in value]
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return value if value is None or isinstance(value, int | float | str) else type(value).__name__
