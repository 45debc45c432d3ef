"""Smooth and grouped terms: their columns and their penalties."""
