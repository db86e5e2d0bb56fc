"""The native engine among threads, forks and the garbage collector."""

import gc
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from trivet.engines.native import NativeEngine, storage
from trivet.errors import ResourceError, TrivetError
from trivet.graph import Input, Program, Variable, ops, tracing

SIZE = 300
"""Large enough that a run is shared between workers."""


def counting(engine):
    """A function that multiplies by a matrix of ones and counts its calls, and the count."""
    x, count = Input((SIZE, SIZE)), Variable(np.zeros((SIZE, SIZE)))
    with tracing():
        executable = engine.compile(Program({"x": x}, {"y": x @ np.ones(x.shape)}, {count: count + 1}))

    def run(value):
        assert (executable.run({"x": np.full(x.shape, value)})["y"] == value * SIZE).all()

    return run, count


def test_after_close_variables_live_and_programs_refuse(engine):
    run, count = counting(engine)
    run(1)
    engine.close()
    engine.close()
    assert (count.numpy() == 1).all()
    with pytest.raises(TrivetError, match="closed"):
        run(1)
    with pytest.raises(TrivetError, match="closed"):
        counting(engine)


def test_an_executable_keeps_what_it_needs_alive():
    run, count = counting(NativeEngine(2))
    gc.collect()
    run(1)
    del run
    gc.collect()
    assert (count.numpy() == 1).all()


def test_one_executable_called_from_several_threads(engine):
    run, count = counting(engine)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run, range(30)))
    assert (count.numpy() == 30).all()


def test_two_engines_in_two_threads():
    def work(steps):
        engine = NativeEngine(2)
        run, count = counting(engine)
        for value in range(steps):
            run(value)
        engine.close()
        return np.unique(count.numpy()).tolist()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, (15, 20))) == [[15], [20]]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_runs_on_its_own_copy(engine):
    run, count = counting(engine)
    run(1)

    def child():
        run(2)
        assert (count.numpy() == 2).all()
        engine.close()

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(60)
    process.kill()
    assert process.exitcode == 0
    run(3)
    assert (count.numpy() == 2).all()


def test_memory_that_the_system_refuses_is_a_resource_error():
    with pytest.raises(ResourceError, match=r"the system refused .* TB of memory\. Use a smaller batch"):
        storage.allocate(1 << 60)


@pytest.mark.parametrize(
    ("shape", "function", "message"),
    [
        ((1, 1, 10**7), lambda x: ops.avg_pool(x, 10**6, stride=1), r"window of \(1000000,\) needs .* TB"),
        ((1, 1, 8), lambda x: ops.max_pool(x, 2, stride=10**30), r"stride must be below 2\^31"),
        ((2,) * 12, lambda x: x.T, "at most 8 axes at once, not 10. Reshape to fewer"),
    ],
)
def test_sizes_past_the_planner_s_limits_are_refused(engine, shape, function, message):
    x = Input(shape)
    with tracing(), pytest.raises(TrivetError, match=message):
        engine.compile(Program({"x": x}, {"y": function(x)}))
