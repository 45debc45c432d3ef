"""Writes a fit as plain data. docs/saving.md describes the format, and ``_loading`` reads it."""
