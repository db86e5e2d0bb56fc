"""Caffe's data layers, as sources and transforms of Trivet's pipeline."""

from trivet.caffe.data.feed import Feed
from trivet.caffe.data.layers import open_feed

__all__ = ["Feed", "open_feed"]
