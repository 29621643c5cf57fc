"""SINet-V2: the search and identification network, the usual baseline of camouflaged object detection."""
