"""Drawing on matplotlib Axes. These functions take arrays and know nothing of fits."""
