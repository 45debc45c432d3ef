"""The distributions of a response, one in each file, and their links."""
