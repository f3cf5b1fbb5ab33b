"""The totals that a session keeps of its calls."""
