"""The runtime's machines and plans as Python objects."""

from __future__ import annotations

import ctypes
import enum
import itertools
import os
import weakref
from ctypes import c_int64, c_void_p
from typing import Any

from trivet.errors import ResourceError
from trivet.graph import Array
from trivet.runtime import library


class Status(enum.IntEnum):
    OK = 0
    NOT_FINITE = 1
    OUT_OF_RANGE = 2


class Fault(ctypes.Structure):
    _fields_ = (("call", c_int64), ("element", c_int64), ("value", c_int64))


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
