"""Update rules and learning-rate schedules."""

from trivet.optim.optimizer import Optimizer
from trivet.optim.rules import SGD, AdaDelta, AdaGrad, Adam, AdamW, RMSProp
from trivet.optim.schedules import (
    Cosine,
    Exponential,
    Inverse,
    MultiStep,
    OneCycle,
    Polynomial,
    Schedule,
    Sigmoid,
    Step,
    WarmUp,
)

__all__ = [
    "SGD",
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "AdamW",
    "Cosine",
    "Exponential",
    "Inverse",
    "MultiStep",
    "OneCycle",
    "Optimizer",
    "Polynomial",
    "RMSProp",
    "Schedule",
    "Sigmoid",
    "Step",
    "WarmUp",
]
