"""Weighted sums of a fit's predictions, which both tools and plots use."""
