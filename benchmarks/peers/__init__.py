"""The networks as a PyTorch repository would write them. They share no code with ours, so each checks the other.

A peer takes uint8 (N, C, H, W) images and returns a list of (N, 1, H, W) logits, its answer first. It also has
`loss(outputs, masks, edges)`, `optimizer(fused)` and `clip_value`.
"""
