"""Local polynomial regression: ``locpoly`` and ``loess``."""
