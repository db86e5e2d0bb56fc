"""The nodes of a pipeline. `Dataset` is their public face."""
