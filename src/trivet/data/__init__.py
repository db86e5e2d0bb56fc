"""Data sources, and the pipeline that turns them into batches."""

from trivet.data import vision
from trivet.data.dataset import DataIterator, Dataset
from trivet.data.sources.arrays import NumpySlicesDataset
from trivet.data.sources.mnist import FashionMnistDataset, MnistDataset
from trivet.data.vision.saved import prepare_pictures

__all__ = [
    "DataIterator",
    "Dataset",
    "FashionMnistDataset",
    "MnistDataset",
    "NumpySlicesDataset",
    "prepare_pictures",
    "vision",
]
