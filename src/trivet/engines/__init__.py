"""Engines run programs. `open_engine` picks one by name."""

from __future__ import annotations

import importlib.util
import re

from trivet.engines.base import Engine, Executable, Hardware, Timing
from trivet.errors import ResourceError, SettingError

ENGINES = ("native", "reference", "torch")


def require_torch(what: str) -> None:
    if importlib.util.find_spec("torch") is None:
        raise ResourceError(f"{what} needs PyTorch. Install it with: pip install 'trivet[torch]'")


def open_engine(name: str | None = None, *, device: str = "cpu", threads: int | None = None) -> Engine:
    """By default the native engine on a CPU and the torch engine on a GPU, with all usable cores."""
    if not re.fullmatch(r"cpu|cuda(:[0-9]+)?", str(device)):
        raise SettingError(f"device {device!r} is not available. Choose 'cpu', 'cuda' or 'cuda:N'")
    device = str(device)
    if name is None:
        name = "native" if device == "cpu" else "torch"
    if name == "torch":
        require_torch("The torch engine" if device == "cpu" else f"device {device!r}")
        from trivet.engines.torch import TorchEngine

        return TorchEngine(device, threads)
    if device != "cpu" and name in ENGINES:
        raise SettingError(f"the {name} engine runs only on 'cpu'. For {device!r}, leave the engine out")
    if name == "native":
        from trivet.engines.native import NativeEngine

        return NativeEngine(threads)
    if name == "reference":
        from trivet.engines.reference import ReferenceEngine

        return ReferenceEngine()
    raise SettingError(f"there is no engine {name!r}. Choose one of: {', '.join(ENGINES)}")


__all__ = ["ENGINES", "Engine", "Executable", "Hardware", "Timing", "open_engine", "require_torch"]
