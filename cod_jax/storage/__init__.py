"""The formats that we save, how their contents are identified, and who may replace a file."""
