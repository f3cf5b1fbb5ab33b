"""Define the data of a saved profile, and load, upgrade, merge and save it. Nothing here imports torch."""
