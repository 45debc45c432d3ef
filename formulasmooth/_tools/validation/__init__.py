"""Prediction error: comparison, cross-validation, and bias and variance."""
