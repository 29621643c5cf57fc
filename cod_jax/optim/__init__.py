"""Optimisers and their learning-rate groups."""
