"""The messages with which scripts read and write Caffe's files themselves."""

from trivet.caffe.schema import (
    TEST,
    TRAIN,
    BlobProto,
    Datum,
    LayerParameter,
    NetParameter,
    SolverParameter,
    SolverState,
)

__all__ = [
    "TEST",
    "TRAIN",
    "BlobProto",
    "Datum",
    "LayerParameter",
    "NetParameter",
    "SolverParameter",
    "SolverState",
]
