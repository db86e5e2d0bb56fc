"""Engines run programs. `open_engine` picks one by name."""

from __future__ import annotations

from trivet.engines.base import Engine, Executable, Hardware, Timing
from trivet.errors import SettingError

ENGINES = ("native", "reference")


def open_engine(name: str = "native", *, device: str = "cpu", threads: int | None = None) -> Engine:
    """`threads` defaults to the cores that this process may use; results never depend on it."""
    if device != "cpu":
        raise SettingError(f"device {device!r} is not available: Trivet's engines run on 'cpu'")
    if name == "native":
        from trivet.engines.native import NativeEngine

        return NativeEngine(threads)
    if name == "reference":
        from trivet.engines.reference import ReferenceEngine

        return ReferenceEngine()
    raise SettingError(f"there is no engine {name!r}. Choose one of: {', '.join(ENGINES)}")


__all__ = ["ENGINES", "Engine", "Executable", "Hardware", "Timing", "open_engine"]
