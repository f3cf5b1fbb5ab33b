"""Carry ranges through torch's compilers. ``activate`` installs all that this takes."""
