"""What the optimizers for PyTorch and Paddle share. It is no public interface."""
