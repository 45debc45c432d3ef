"""Functions of fitted models: tests, selection and comparison."""
