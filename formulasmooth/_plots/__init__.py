"""All plotting. Each plot reads a ``FitState``."""
