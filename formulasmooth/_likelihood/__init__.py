"""Generalised linear likelihoods on arrays: families, links, iteration, separation and profiles."""
