"""Create backward ranges for eager backward passes."""
