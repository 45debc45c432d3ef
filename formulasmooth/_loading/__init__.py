"""Reads a saved fit. It comes after the models and the tools, because it must name them."""
