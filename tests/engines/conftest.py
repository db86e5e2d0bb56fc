import pytest
import torch

from trivet.engines import open_engine
from trivet.engines.native import NativeEngine, instruction_sets


@pytest.fixture(scope="session")
def engines():
    """A native engine of two threads for each instruction set that this machine can run, and torch."""
    opened = [NativeEngine(2, instruction_set=name) for name in instruction_sets()]
    devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    opened += [open_engine("torch", device=device, threads=1) for device in devices]
    yield opened
    for engine in opened:
        engine.close()


@pytest.fixture
def engine():
    opened = NativeEngine(2)
    yield opened
    opened.close()
