"""Datum, Caffe's record of one sample: raw bytes, floats or an encoded picture, with a label."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from trivet.caffe import schema
from trivet.caffe.data import pictures
from trivet.caffe.data.database import Record, open_database
from trivet.caffe.data.transformation import SizeRule
from trivet.data.block import Block, Column, Deferred
from trivet.data.randomness import Epoch, Positions
from trivet.data.stages.source import Source
from trivet.data.stages.stage import Reader
from trivet.errors import DataError
from trivet.graph import Array
from trivet.machine import usable_cores


def array_to_datum(arr: Array, label: int | None = None) -> Any:
    """A Datum of a (channels, height, width) array: raw if that is uint8, and otherwise of floats."""
    if arr.ndim != 3:
        raise DataError(f"A Datum holds an array of shape (channels, height, width), got {arr.shape}.")
    datum = schema.Datum(channels=arr.shape[0], height=arr.shape[1], width=arr.shape[2], label=label)
    if arr.dtype == np.uint8:
        datum.data = arr.tobytes()
    else:
        datum.float_data.extend(arr.astype(np.float32).ravel().tolist())
    return datum


def datum_to_array(datum: Any) -> Array:
    """The (channels, height, width) array in a Datum. An encoded picture is decoded, as BGR."""
    return _pixels(datum, "This Datum", None)


def _pixels(datum: Any, name: str, channels: int | None) -> Array:
    content = datum.data
    if datum.encoded:
        return pictures.decode(content, f"in {name}", channels)
    values = np.frombuffer(content, np.uint8) if content else np.array(datum.float_data, np.float32)
    shape = datum.channels, datum.height, datum.width
    if min(shape) < 1 or math.prod(shape) != values.size:
        raise DataError(
            f"{name} claims the shape {shape}, but holds {values.size:,} values. Set its channels, "
            "height and "
            "width, or set `encoded` if it holds a picture file."
        )
    return values.reshape(shape)


class DatumSource(Source):
    """An LMDB of Datum. It is quick to read in order; going back means counting keys from the first."""

    def __init__(self, path: Path, alike: int, channels: int | None = None) -> None:
        """Records must agree in their first `alike` dimensions. Encoded ones are decoded to `channels`."""
        self._database, self._channels = open_database(path), channels
        super().__init__("lmdb", ("data", "label"), self._database.count, None)
        first, name = self._parse(0, next(self._database.records()))
        self.sizes = SizeRule(_pixels(first, name, channels).shape, alike)
        self.workers = usable_cores() if first.encoded else 1
        # How a raw record of this shape starts, up to its pixels
        blank = np.zeros(self.sizes.shape, np.uint8)
        self._header: bytes = array_to_datum(blank).SerializeToString()[: -blank.size]

    def culprit(self, index: int) -> str:
        return self._parse(index, next(self._database.records(index)))[1]

    def reader(self, epoch: Epoch) -> Reader:
        cursor, following = self._database.records(), 0

        def read(positions: Positions) -> Block:
            nonlocal cursor, following
            records: list[Record] = []
            for run in np.split(positions, np.flatnonzero(np.diff(positions) != 1) + 1):
                if run[0] != following:
                    cursor = self._database.records(int(run[0]))
                records += itertools.islice(cursor, len(run))
                following = int(run[-1]) + 1
            return Block.from_source(self._sliced(records) or self._parsed(positions, records), positions)

        return read

    def _sliced(self, records: Sequence[Record]) -> list[Column] | None:
        """The usual case: raw records of one shape, which differ only in their pixels and what follows those.

        Cutting them up is much quicker than parsing each.
        """
        start = len(self._header)
        end = start + math.prod(self.sizes.shape)
        pixels = b"".join([value[start:end] for _, value in records if value.startswith(self._header)])
        if len(pixels) != len(records) * (end - start):
            return None
        labels = [_label_in(value[end:]) for _, value in records]
        if None in labels:
            return None
        return [np.frombuffer(pixels, np.uint8).reshape(-1, *self.sizes.shape), np.array(labels)]

    def _parsed(self, positions: Positions, records: Sequence[Record]) -> list[Column]:
        parsed = list(map(self._parse, positions.tolist(), records))
        jobs = [partial(self._checked, datum, name) for datum, name in parsed]
        return [Deferred(jobs, self.workers), np.array([datum.label for datum, _ in parsed])]

    def _parse(self, index: int, record: Record) -> tuple[Any, str]:
        """A record's Datum, and what errors call it."""
        name = f"record {index} (key {record[0].decode(errors='replace')!r}) of {self._database.path}"
        try:
            return schema.Datum.FromString(record[1]), name
        except DecodeError as error:
            raise DataError(f"{name} is not a Datum. Was this LMDB made for Caffe?") from error

    def _checked(self, datum: Any, name: str) -> Array:
        return self.sizes.checked(_pixels(datum, name, self._channels), name)


@lru_cache(maxsize=1 << 15)
def _label_in(ending: bytes) -> int | None:
    """The label in the fields that end a raw record, or None if they say more than that."""
    try:
        rest = schema.Datum.FromString(ending)
    except DecodeError:
        return None
    says_more = any(field.name != "label" and value is not False for field, value in rest.ListFields())
    return None if says_more else int(rest.label)
