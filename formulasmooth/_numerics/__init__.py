"""Numerical building blocks that several models use. They take and return arrays."""
