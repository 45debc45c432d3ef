"""Reads format 1, and converts it to the contents of the current format. Nothing else knows of it."""
