"""The criteria of models with variances or penalties, and the search for their minimum."""
