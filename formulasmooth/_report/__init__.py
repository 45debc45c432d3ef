"""The summary as data, and its text and HTML renderers."""
