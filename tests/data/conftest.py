import gzip
import struct

import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def pictures():
    return np.random.default_rng(0).integers(0, 256, (23, 3, 9, 11), dtype=np.uint8)


@pytest.fixture
def whole():
    """All of a data set's samples, one array for each column."""
    return lambda dataset: tuple(np.stack(column) for column in zip(*dataset.iterate(), strict=True))


@pytest.fixture
def write_picture():
    """Save a picture of one shade of grey."""

    def write(path, shade=0, size=(6, 5)):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", size, shade).save(path)
        return path

    return write


@pytest.fixture
def write_idx():
    def write(path, array):
        content = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(content) if path.suffix.lower() == ".gz" else content)
        return path

    return write
