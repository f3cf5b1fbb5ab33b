"""From tags on nodes to the ranges around each kernel, whatever the backend."""
