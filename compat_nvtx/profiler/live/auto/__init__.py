"""``run --auto``: rows and steps for a script that has none of its own."""
