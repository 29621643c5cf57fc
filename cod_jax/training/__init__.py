"""Training: the step, the optimiser, the loop, checkpoints and the launch that joins them."""
