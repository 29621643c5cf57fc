"""Comparisons of speed and results with PyTorch and PySODMetrics."""
