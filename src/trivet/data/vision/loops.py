"""The runtime's loops over pictures (N, C, H, W). C trusts its arguments, so they get their shapes here."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from trivet.data.block import Array
from trivet.runtime import Pictures, library


def _filled(shape: tuple[int, ...], dtype: DTypeLike, values: ArrayLike) -> Array:
    array = np.empty(shape, dtype)
    array[...] = values
    return array


def _described(pictures: Array) -> Pictures:
    if not (pictures.flags.c_contiguous and pictures.flags.aligned):
        pictures = pictures.copy()
    count, channels, height, width = pictures.shape
    described = Pictures(pictures.ctypes.data, count, channels, height, width, pictures.itemsize)
    described.owner = pictures  # keeps a copy alive for the call
    return described


def cut(pictures: Array, corners: ArrayLike, size: tuple[int, int], fill: ArrayLike) -> Array:
    """A window of `size` from each picture, at one (top, left) or at one each. `fill` lies all around."""
    corners, fill = _filled((len(pictures), 2), np.int64, corners), _filled((), pictures.dtype, fill)
    result = np.empty((*pictures.shape[:2], *size), pictures.dtype)
    if result.size:
        library().trivet_pictures_cut(
            _described(pictures), corners.ctypes.data, fill.ctypes.data, *size, result.ctypes.data
        )
    return result


def mirror(pictures: Array, chosen: ArrayLike) -> Array:
    """Swap left and right in the pictures for which `chosen` is true."""
    chosen, result = _filled((len(pictures),), bool, chosen), np.empty(pictures.shape, pictures.dtype)
    library().trivet_pictures_mirror(_described(pictures), chosen.ctypes.data, result.ctypes.data)
    return result


def scale(pictures: Array, terms: ArrayLike) -> Array:
    """`(pixel - mean) * factor + shift` in float32. `terms` has those three, once or for each channel."""
    if pictures.dtype != np.uint8:
        pictures = pictures.astype(np.float32, copy=False)
    terms, result = _filled((pictures.shape[1], 3), np.float32, terms), np.empty(pictures.shape, np.float32)
    library().trivet_pictures_scale(_described(pictures), terms.ctypes.data, result.ctypes.data)
    return result
