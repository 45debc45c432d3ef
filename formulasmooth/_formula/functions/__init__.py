"""The operators and functions that a formula may call."""
