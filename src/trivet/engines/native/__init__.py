"""The native engine. A program passes through rewrite, lowering (with fusion), arena and plan."""

from trivet.engines.native.binding import instruction_sets
from trivet.engines.native.engine import NativeEngine

__all__ = ["NativeEngine", "instruction_sets"]
