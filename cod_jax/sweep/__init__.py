"""Sweeps: variants and seeds, their folder, and one run for each GPU."""
