"""The torch engine: the same programs on PyTorch's kernels, on a CPU or a CUDA GPU."""

from trivet.engines.torch.engine import TorchEngine

__all__ = ["TorchEngine"]
