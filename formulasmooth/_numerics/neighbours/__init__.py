"""Sums over the nearest rows of each point."""
