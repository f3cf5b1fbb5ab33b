"""Turn tags into ranges, for each thing that can run a graph."""
