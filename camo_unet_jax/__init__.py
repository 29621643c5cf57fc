"""CAMO-UNet: a residual U-Net with spatial, channel and self-attention."""
