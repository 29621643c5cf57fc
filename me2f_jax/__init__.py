"""ME2FNet: multi-scale edge-enhanced feature fusion for camouflaged object detection."""
