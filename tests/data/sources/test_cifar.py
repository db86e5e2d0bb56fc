import os
import pickle

import numpy as np
import pytest

from trivet.data import Cifar10Dataset, Cifar100Dataset, open_data
from trivet.errors import DataError

ROWS = np.random.default_rng(0).integers(0, 256, (12, 3072), dtype=np.uint8)
LABELS = np.arange(12, dtype=np.uint8) % 10


def write_cifar10(folder, edition, protocol=2):
    folder.mkdir(exist_ok=True)
    for number in range(1, 7):
        rows, labels = ROWS[2 * number - 2 : 2 * number], LABELS[2 * number - 2 : 2 * number]
        name = "test_batch" if number == 6 and edition != "columns" else f"data_batch_{number}"
        if edition == "binary":
            np.column_stack([labels, rows]).tofile(folder / f"{name}.bin")
        else:
            batch = {b"data": rows.T if edition == "columns" else rows, "labels": list(labels.astype(">i4"))}
            (folder / name).write_bytes(pickle.dumps(batch, protocol))


@pytest.mark.parametrize(
    ("edition", "protocol"), [("binary", 0), ("rows", 0), ("rows", 4), ("columns", 2), ("columns", 5)]
)
def test_every_edition_gives_the_same_samples(tmp_path, whole, edition, protocol):
    write_cifar10(tmp_path / "cifar-10-batches", edition, protocol)
    splits = open_data(tmp_path)
    assert (len(splits.train), len(splits.test), splits.train.class_names[3]) == (10, 2, "cat")
    images, labels = whole(splits.train.concat(splits.test))
    np.testing.assert_array_equal(images, ROWS.reshape(-1, 3, 32, 32), strict=True)
    np.testing.assert_array_equal(labels, LABELS)


def test_the_editions_pickled_by_python_2_agree(shared_data, whole):
    for split, count in ("train", 100), ("test", 20):
        rows = whole(Cifar10Dataset(shared_data / "cifar-10-tiny-py", split))
        columns = whole(Cifar10Dataset(shared_data / "cifar-10-sample-py-colmajor", split).take(count))
        np.testing.assert_equal(rows, columns)
    assert rows[1][:4].tolist() == [3, 8, 8, 0]


def test_cifar100_has_fine_and_coarse_labels(tmp_path, whole):
    np.column_stack([LABELS, LABELS + 50, ROWS]).tofile(tmp_path / "train.bin")
    (tmp_path / "coarse_label_names.txt").write_bytes(
        b"\r\n".join(b"c%d" % n for n in range(20)) + b"\r\n\r\n"
    )
    (tmp_path / "test").write_bytes(
        pickle.dumps({"data": ROWS, "fine_labels": LABELS + 50, "coarse_labels": LABELS})
    )
    for split in "train", "test":
        coarse = Cifar100Dataset(tmp_path, split, labels="coarse")
        assert (whole(coarse)[1].tolist(), coarse.class_names[-1]) == (LABELS.tolist(), "c19")
        np.testing.assert_equal(
            whole(getattr(open_data(tmp_path), split)), (ROWS.reshape(-1, 3, 32, 32), LABELS + 50)
        )


@pytest.mark.parametrize(
    ("edition", "damage", "message"),
    [
        (
            "binary",
            lambda data: data[:4000],
            r"records of 3,073 bytes \(30,730,000 bytes as published\), found 4,000",
        ),
        ("binary", lambda data: b"\x63" + data[1:], "sample 0 has the label 99"),
        ("rows", lambda data: data[:4000], r"\(4,000 bytes\): it is truncated \(expected 6144 bytes"),
        ("rows", lambda data: b"<html>", "not a pickle"),
        ("rows", lambda data: pickle.dumps({"data": ROWS, "labels": [1]}), "12 images but 1 labels"),
        ("rows", lambda data: pickle.dumps({"data": ROWS[:, :5], "labels": [1]}), r"shape \(12, 5\)"),
        ("rows", lambda data: pickle.dumps({"data": ROWS.astype(object)}), "not of numbers"),
        ("rows", lambda data: pickle.dumps([]), "has no 'data'"),
    ],
)
def test_damage_is_named(tmp_path, edition, damage, message):
    write_cifar10(tmp_path, edition, protocol=4)
    (path,) = tmp_path.glob("data_batch_2*")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(DataError, match=f"data_batch_2.*{message}"):
        Cifar10Dataset(tmp_path)


def test_a_missing_batch_is_named(tmp_path):
    write_cifar10(tmp_path, "binary")
    (tmp_path / "data_batch_5.bin").unlink()
    with pytest.warns(UserWarning, match="only 4 of CIFAR-10's 5 training batches"):
        Cifar10Dataset(tmp_path)
    (tmp_path / "data_batch_3.bin").unlink()
    with pytest.raises(DataError, match="lacks data_batch_3"):
        Cifar10Dataset(tmp_path)


def test_a_pickle_runs_no_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "test_batch").write_bytes(pickle.dumps(MakesAFolder()))
    with pytest.raises(DataError, match="mkdir, but only arrays and containers are read"):
        Cifar10Dataset(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_binary_batch_that_is_cut_short_is_named(tmp_path):
    for number in range(1, 6):
        (tmp_path / f"data_batch_{number}.bin").write_bytes(bytes(3073 * (1 if number == 4 else 3)))
    with pytest.warns(UserWarning, match="data_batch_4.bin has 1 samples, but other batches have 3"):
        Cifar10Dataset(tmp_path)


@pytest.mark.parametrize("protocol", range(6))
def test_pickles_may_hold_empty_bytes_and_sets(tmp_path, protocol):
    batch = {
        "data": np.zeros((1, 3072), np.uint8),
        "labels": [7],
        "batch_label": b"",
        "tags": {frozenset([1])},
    }
    (tmp_path / "test_batch").write_bytes(pickle.dumps(batch, protocol))
    assert [label for _, label in Cifar10Dataset(tmp_path)] == [7]
