"""From a fit to the arrays that ``_plots`` draws. Importing this loads matplotlib."""
