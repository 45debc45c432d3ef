"""Statistics of a smoother and a response."""
