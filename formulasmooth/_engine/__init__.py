"""The maximisation of a likelihood, for any family and any terms."""
