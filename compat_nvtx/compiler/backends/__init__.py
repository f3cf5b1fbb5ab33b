"""Turn tags into ranges for each backend or runtime that can execute a graph."""
