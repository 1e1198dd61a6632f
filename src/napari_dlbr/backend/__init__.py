"""Numerical building blocks on torch and ITK, in our own conventions."""
