"""The best model of each size."""
