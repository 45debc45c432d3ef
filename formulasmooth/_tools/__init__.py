"""Functions of fitted models."""
