"""A folder for each model, with its function, its result class and its own numerics."""
