"""Train neural networks on the hardware you have."""
