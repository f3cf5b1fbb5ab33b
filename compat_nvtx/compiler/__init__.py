"""Carry ranges through torch's compilers. The ``activate`` module installs the patches that do this."""
