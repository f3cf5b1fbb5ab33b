"""Implement ``run --auto``, which adds ranges and steps to a script that has none of its own."""
