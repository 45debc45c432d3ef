"""The result classes that several models share. They put labels on a ``FitState``."""
