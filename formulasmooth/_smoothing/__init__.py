"""Linear smoothers on arrays: the protocols, tuning, bands, influence and covariances."""
