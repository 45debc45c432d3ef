"""Numerical building blocks. Arrays in, arrays out."""
