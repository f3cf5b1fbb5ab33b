"""What a run has measured, as data: load it, upgrade it, merge it, save it. Nothing here imports torch."""
