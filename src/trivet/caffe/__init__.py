"""Caffe's files and Python API on Trivet."""
