"""Nearest-neighbour regression."""
