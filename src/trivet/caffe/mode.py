"""pycaffe's process-wide settings."""

from __future__ import annotations

from trivet.engines import open_engine
from trivet.settings import whole

engine: str | None = None
device = "cpu"
seed: int | None = None
_gpu = "cuda"


def set_mode_cpu() -> None:
    """For the nets and solvers made from now on."""
    global device
    device = "cpu"


def set_mode_gpu() -> None:
    """For the nets and solvers made from now on. Without a usable GPU this is an error."""
    global device
    open_engine(device=_gpu).close()
    device = _gpu


def set_device(number: int) -> None:
    """Names the GPU for `set_mode_gpu`, before or after that call; on the CPU it changes nothing."""
    global _gpu
    _gpu = f"cuda:{whole('device', number, 0)}"
    if device != "cpu":
        set_mode_gpu()


def set_random_seed(value: int) -> None:
    """For the fillers, dropout and data order of the nets and solvers made from now on."""
    global seed
    seed = whole("the seed", value, 0)
