"""The frozen state of a fit and its parts. Results, plots and tools read a fit through it."""
