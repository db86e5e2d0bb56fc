import numpy as np
import pytest

from trivet.engines import ENGINES, open_engine
from trivet.graph import Input, Program, gradients, tracing
from trivet.graph.shapes import element_type


@pytest.fixture(params=ENGINES)
def differentiate(request):
    """Runs `function(*arrays)` in training mode: its "y", and gradients for the first array and `weights`."""
    engine = open_engine(request.param)

    def run(function, *arrays, weights=None, dy=None):
        inputs = {f"x{i}": Input(x.shape, element_type(x.dtype)) for i, x in enumerate(arrays)}
        key = Input((2,), np.int32)
        with tracing(training=True, random_key=key) as trace:
            y = function(*inputs.values())
            sources = {"dx": inputs["x0"], **(weights or {})}
            found = gradients(y if dy is None else (y * dy).sum(), list(sources.values()))
        outputs = {name: grad for name, grad in zip(sources, found, strict=True) if grad is not None}
        program = Program({**inputs, "key": key}, {"y": y, **outputs}, trace.updates)
        return engine.compile(program).run(
            {**dict(zip(inputs, arrays, strict=True)), "key": np.array([1, 2])}
        )

    yield run
    engine.close()
