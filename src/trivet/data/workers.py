"""The pipeline's threads. They belong to one generator each and end with it."""

import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from typing import Any, TypeVar

from trivet.errors import ResourceError

Item = TypeVar("Item")
Result = TypeVar("Result")

_PATIENCE_S = 0.5


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Generator[Result, None, None]:
    """`map` on threads, in order, and never more than a few items ahead of its reader."""
    if workers == 1:
        yield from map(function, items)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    process = os.getpid()
    pool = ThreadPoolExecutor(workers, thread_name_prefix="trivet-data")
    running: deque[Future[Result]] = deque()

    def oldest() -> Result:
        _refuse_after_fork(process)
        return running.popleft().result()

    try:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > 4 * workers:
                yield oldest()
        while running:
            yield oldest()
    finally:
        pool.shutdown(wait=not running, cancel_futures=True)


def in_background(items: Generator[Item, None, None], depth: int) -> Generator[Item, None, None]:
    """Run a generator on a thread of its own, up to `depth` items ahead."""
    process = os.getpid()
    ready: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
    room = threading.Semaphore(depth)
    abandoned = threading.Event()

    def produce() -> None:
        with closing(items):
            try:
                while room.acquire() and not abandoned.is_set():
                    ready.put((next(items), None))
            except BaseException as error:  # StopIteration too: the reader must hear of every ending
                ready.put((None, error))

    producer = threading.Thread(target=produce, name="trivet-data-prefetch", daemon=True)
    producer.start()
    try:
        while True:
            _refuse_after_fork(process)
            item, error = ready.get()
            if isinstance(error, StopIteration):
                return
            if error is not None:
                raise error
            room.release()
            yield item
    finally:
        abandoned.set()
        room.release()
        if producer is not threading.current_thread():  # the garbage collector may close us from any thread
            producer.join(_PATIENCE_S)  # a user's function that is stuck must not take the caller with it


def _refuse_after_fork(process: int) -> None:
    if os.getpid() != process:
        raise ResourceError(
            "This iterator's threads were left behind in the parent process. Make a new iterator after fork."
        )
