"""Who listens to ranges, and what each listener does with them. ``everyone.py`` lists the listeners."""
