"""pycaffe's process-wide settings."""

from __future__ import annotations

from trivet.errors import ResourceError
from trivet.settings import whole

engine = "native"
seed: int | None = None


def set_mode_cpu() -> None:
    """Trivet's engines run on the CPU already."""


def set_mode_gpu() -> None:
    raise ResourceError("There is no GPU that Trivet can use. Call caffe.set_mode_cpu() instead.")


def set_device(device: int) -> None:
    """Names the GPU for `set_mode_gpu`; on the CPU it changes nothing."""
    whole("device", device, 0)


def set_random_seed(value: int) -> None:
    """For the fillers, dropout and data order of the nets and solvers made from now on."""
    global seed
    seed = whole("the seed", value, 0)
