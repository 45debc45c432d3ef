"""Robust linear models, by M and MM estimation."""
