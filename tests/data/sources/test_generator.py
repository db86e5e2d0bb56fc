import numpy as np
import pytest
from PIL import Image

from trivet.data import GeneratorDataset
from trivet.errors import DataError, SettingError

EXPECTED = np.arange(9).repeat(2).reshape(9, 2), np.arange(9)


def samples():
    buffer = np.zeros(2, int)
    for n in range(9):
        buffer[:] = n
        yield buffer, n


def test_every_kind_of_source(whole):
    rows = list(zip(*EXPECTED, strict=True))
    for source in samples, samples(), rows, [{"y": y, "x": x} for x, y in rows], [list(row) for row in rows]:
        np.testing.assert_equal(whole(GeneratorDataset(source, ["x", "y"], num_parallel_workers=2)), EXPECTED)


def test_pytorch_datasets(whole):
    torch = pytest.importorskip("torch")

    class Streaming(torch.utils.data.IterableDataset):
        def __iter__(self):
            return samples()

        def __len__(self):
            return 9

    for source in torch.utils.data.TensorDataset(*map(torch.from_numpy, EXPECTED)), Streaming():
        dataset = GeneratorDataset(source, ["x", "y"])
        np.testing.assert_equal(whole(dataset), EXPECTED)
        assert len(dataset.shuffle().batch(4)) == 3


def test_pillow_images_come_channels_first():
    images = [Image.new(mode, (5, 4)) for mode in ("RGB", "P", "L")]
    assert [image.shape for (image,) in GeneratorDataset(images, "image")] == [
        (3, 4, 5),
        (3, 4, 5),
        (1, 4, 5),
    ]


def test_mistakes_are_explained():
    once = GeneratorDataset(samples(), ["x", "y"])
    list(once)
    with pytest.raises(DataError, match="Pass the generator function itself"):
        list(once)
    with pytest.raises(DataError, match="failed on sample 3: ZeroDivisionError"):
        list(GeneratorDataset(lambda: (1 / (3 - n) for n in range(9)), "x"))
    with pytest.raises(DataError, match=r"sample 1: .*columns \('x', 'y'\), got 3"):
        list(GeneratorDataset([(1, 2), (1, 2, 3)], ["x", "y"]))
    with pytest.raises(SettingError, match="got int"):
        GeneratorDataset(5, "x")
