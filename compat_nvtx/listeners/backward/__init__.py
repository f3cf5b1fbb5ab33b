"""The listeners that give an eager backward pass its ranges."""
