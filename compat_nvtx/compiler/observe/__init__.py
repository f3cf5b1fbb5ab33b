"""The audit's watchers."""
