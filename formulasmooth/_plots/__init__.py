"""Drawing. Arrays in, Axes out."""
