"""The listener that times ranges, and the totals that it keeps."""
