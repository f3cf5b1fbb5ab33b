"""Where an open range goes."""
