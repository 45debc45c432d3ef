"""Fast exact local fits in one predictor."""
