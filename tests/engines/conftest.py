import pytest

from trivet.engines.native import NativeEngine, instruction_sets


@pytest.fixture(scope="session")
def engines():
    """A native engine of two threads for each instruction set that this machine can run."""
    opened = [NativeEngine(2, instruction_set=name) for name in instruction_sets()]
    yield opened
    for engine in opened:
        engine.close()


@pytest.fixture
def engine():
    opened = NativeEngine(2)
    yield opened
    opened.close()
