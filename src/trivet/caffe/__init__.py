"""Caffe's files and Python API: `import trivet.caffe as caffe` serves scripts written for pycaffe."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trivet.caffe.mode import set_device, set_mode_cpu, set_mode_gpu, set_random_seed
    from trivet.caffe.net import Net
    from trivet.caffe.schema import TEST, TRAIN
    from trivet.caffe.solver import (
        AdaDeltaSolver,
        AdaGradSolver,
        AdamSolver,
        NesterovSolver,
        RMSPropSolver,
        SGDSolver,
        get_solver,
    )

__all__ = [
    "TEST",
    "TRAIN",
    "AdaDeltaSolver",
    "AdaGradSolver",
    "AdamSolver",
    "NesterovSolver",
    "Net",
    "RMSPropSolver",
    "SGDSolver",
    "get_solver",
    "set_device",
    "set_mode_cpu",
    "set_mode_gpu",
    "set_random_seed",
]

_HOMES = ("schema", "mode", "net", "solver")
"""The modules that hold the public names, lightest first. Each is imported when it is needed."""
_SUBMODULES = ("io", "proto")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return importlib.import_module(f"{__name__}.{name}")
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        homes = (importlib.import_module(f"{__name__}.{home}") for home in _HOMES)
        return next(getattr(home, name) for home in homes if hasattr(home, name))
