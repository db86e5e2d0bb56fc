import struct

import numpy as np
import pytest

from trivet.data import MnistDataset, open_data
from trivet.errors import DataError

IMAGES = np.random.default_rng(0).integers(0, 256, (12, 28, 28), dtype=np.uint8)
LABELS = np.arange(12, dtype=np.uint8) % 10
ROWS = {"train": slice(0, 8), "test": slice(8, 12)}


@pytest.fixture
def write_mnist(write_idx):
    def write(root, place="{name}", dot="-", suffix="", case=str.lower):
        for split, prefix in ("train", "train"), ("test", "t10k"):
            for role, array in ("images", IMAGES), ("labels", LABELS):
                name = case(f"{prefix}-{role}{dot}idx{array.ndim}-ubyte{suffix}")
                write_idx(root / place.format(name=name, split=split), array[ROWS[split]])

    return write


@pytest.mark.parametrize("place", ["{name}", "{split}/{name}", "MNIST/raw/{name}", "{name}/{name}"])
@pytest.mark.parametrize(
    ("dot", "suffix", "case"), [("-", ".gz", str.lower), (".", "", str.title), (".", ".gz", str.upper)]
)
def test_every_layout_gives_the_same_samples(tmp_path, write_mnist, whole, place, dot, suffix, case):
    write_mnist(tmp_path, place, dot, suffix, case)
    (tmp_path / "._train-images-idx3-ubyte").write_text("junk")
    for split, rows in ROWS.items():
        datasets = [MnistDataset(tmp_path, split), getattr(open_data(tmp_path), split)]
        if "split" in place:
            datasets += [MnistDataset(tmp_path / split), getattr(open_data(tmp_path / split), split)]
        for dataset in datasets:
            images, labels = whole(dataset)
            np.testing.assert_array_equal(images, IMAGES[rows, None], strict=True)
            np.testing.assert_array_equal(labels, LABELS[rows].astype(np.int64), strict=True)
    assert len(MnistDataset(tmp_path, "all")) == 12


def test_copies_are_one_data_set_and_different_files_are_two(tmp_path, write_mnist, write_idx):
    write_mnist(tmp_path / "a")
    write_mnist(tmp_path / "a", suffix=".gz")
    write_mnist(tmp_path / "b")
    assert len(MnistDataset(tmp_path)) == 8
    write_idx(tmp_path / "b/train-labels-idx1-ubyte", LABELS[1:9])
    with pytest.raises(DataError, match="holds two data sets"):
        MnistDataset(tmp_path)


@pytest.mark.parametrize(
    ("suffix", "damage", "message"),
    [
        ("", lambda data: data[:100], "truncated: expected 6,288 bytes for 8 samples, found 100"),
        ("", lambda data: b"", "expected a 16-byte header, found 0"),
        ("", lambda data: data + b"x", "corrupt: expected 6,288 bytes for 8 samples, found 6,289"),
        ("", lambda data: b"<!DOCTYPE html><html>", "not an IDX file of images.*DOCTYPE"),
        ("", lambda data: struct.pack(">4I", 0x803, 10**9, 28, 28), "over the limit"),
        (".gz", lambda data: data[:3000], r"truncated: expected 6,288 bytes for 8 samples, found 2,9\d\d"),
        (".gz", lambda data: data[:3000] + bytes(9) + data[3009:], "corrupt.*CRC"),
    ],
)
def test_damage_is_named_with_sizes(tmp_path, write_mnist, suffix, damage, message):
    write_mnist(tmp_path, suffix=suffix)
    path = tmp_path / f"train-images-idx3-ubyte{suffix}"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(DataError, match=f"{path.name}.*{message}"):
        MnistDataset(tmp_path)


def test_missing_and_mismatched_files_are_named(tmp_path, write_idx):
    with pytest.raises(DataError, match="gone does not exist"):
        MnistDataset(tmp_path / "gone")
    write_idx(tmp_path / "train-images-idx3-ubyte", IMAGES)
    with pytest.raises(DataError, match="no file of labels"):
        MnistDataset(tmp_path)
    write_idx(tmp_path / "train-labels-idx1-ubyte", LABELS[:5])
    with pytest.raises(DataError, match=r"has 12 images, but .* has 5 labels"):
        MnistDataset(tmp_path)
    with pytest.raises(DataError, match="has no test split"):
        MnistDataset(tmp_path, "test")


def test_the_real_files(shared_data, whole):
    images, labels = whole(MnistDataset(shared_data / "mnist", "test"))
    assert images.shape == (10000, 1, 28, 28)
    assert labels[:5].tolist() == [7, 2, 1, 0, 4]
