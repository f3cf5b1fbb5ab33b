"""The ranges that are open, and the one way in which a range opens for whoever listens."""
