"""The runtime's C interface (runtime/include/trivet.h), through ctypes."""

from __future__ import annotations

import ctypes
import enum
import functools
import itertools
import os
import weakref
from ctypes import POINTER, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from importlib import resources
from typing import Any

from trivet.errors import ResourceError
from trivet.graph import Array


class Status(enum.IntEnum):
    OK = 0
    NOT_FINITE = 1
    OUT_OF_RANGE = 2


class Fault(ctypes.Structure):
    _fields_ = (("call", c_int64), ("element", c_int64), ("value", c_int64))


_SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "trivet_status_message": (c_char_p, [c_int]),
    "trivet_instruction_set": (c_char_p, [c_int]),
    "trivet_machine_open": (c_int, [c_char_p, c_int, POINTER(c_void_p)]),
    "trivet_machine_close": (None, [c_void_p]),
    "trivet_plan_open": (c_int, [c_void_p, c_size_t, POINTER(c_void_p)]),
    "trivet_plan_close": (None, [c_void_p]),
    "trivet_run": (c_int, [c_void_p] * 5),
    "trivet_peak_gflops": (c_double, [c_void_p]),
}


@functools.cache
def library() -> ctypes.CDLL:
    try:
        loaded = ctypes.CDLL(str(resources.files(__package__) / "libtrivet.so"))
    except OSError as error:
        raise ResourceError(
            f"Trivet's compiled runtime cannot be loaded ({error}). Reinstall with pip."
        ) from None
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, arguments
    return loaded


def instruction_sets() -> tuple[str, ...]:
    """Those that this processor can run, fastest first."""
    names = itertools.takewhile(bool, map(library().trivet_instruction_set, itertools.count()))
    return tuple(name.decode() for name in names)


def _opened(function: Any, *arguments: Any) -> c_void_p:
    handle = c_void_p()
    if status := function(*arguments, ctypes.byref(handle)):
        raise ResourceError(
            f"the native engine could not start: {library().trivet_status_message(status).decode()}"
        )
    return handle


def _close_machine(handle: c_void_p, owner: int) -> None:
    if os.getpid() == owner:  # a forked child has the memory, but not the threads to join
        library().trivet_machine_close(handle)


class Machine:
    """A pool of threads with one instruction set's kernels."""

    def __init__(self, instruction_set: str, threads: int) -> None:
        self.handle = _opened(library().trivet_machine_open, instruction_set.encode(), threads)
        self.close = weakref.finalize(self, _close_machine, self.handle, os.getpid())
        self.close.atexit = False  # a daemon thread may still be running a plan


class LoadedPlan:
    def __init__(self, words: Array) -> None:
        self.handle = _opened(library().trivet_plan_open, words.ctypes.data, len(words))
        weakref.finalize(self, library().trivet_plan_close, self.handle).atexit = False
