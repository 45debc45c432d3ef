"""The formula language: from text to a list of terms."""
