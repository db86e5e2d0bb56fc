import numpy as np
import pytest

from trivet.data.vision import loops

TYPES = ["u1", "?", ">i2", "f2", "f4", "f8"]


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("arrange", [np.ascontiguousarray, np.asfortranarray, unaligned])
@pytest.mark.parametrize(("count", "width"), [(0, 4), (1, 1), (5, 19), (3, 32), (2, 45)])
def test_the_loops_give_the_bits_that_numpy_does(dtype, arrange, count, width):
    rng = np.random.default_rng(0)
    pictures = arrange(rng.integers(0, 200, (count, 2, 3, width)).astype(dtype))

    corners = rng.integers(-5, 5, (count, 2))
    padded = np.pad(pictures, ((0, 0), (0, 0), (9, 9), (9, 9)), constant_values=1)
    windows = loops.cut(pictures, corners, (4, width), 1)
    assert (windows.shape, windows.dtype) == ((count, 2, 4, width), pictures.dtype)
    for window, picture, (top, left) in zip(windows, padded, corners + 9, strict=True):
        np.testing.assert_array_equal(window, picture[:, top : top + 4, left : left + width])

    chosen = np.arange(count) % 2 == 0
    mirrored = np.where(chosen[:, None, None, None], pictures[..., ::-1], pictures)
    np.testing.assert_array_equal(loops.mirror(pictures, chosen), mirrored)

    terms = rng.normal(size=(2, 3)).astype(np.float32)
    mean, factor, shift = terms.T[..., None, None]
    scaled = (pictures.astype(np.float32) - mean) * factor + shift
    np.testing.assert_array_equal(loops.scale(pictures, terms), scaled, strict=True)


def test_arguments_of_the_wrong_size_never_reach_c(pictures):
    for call in (
        lambda: loops.cut(pictures, np.zeros((2, 2)), (1, 1), 0),
        lambda: loops.mirror(pictures, [True, False]),
        lambda: loops.scale(pictures, np.ones((2, 3))),
    ):
        with pytest.raises(ValueError, match="could not broadcast"):
            call()
