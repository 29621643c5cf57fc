"""ME2FNet: the multi-level edge-enhanced fusion network for camouflaged object detection."""
