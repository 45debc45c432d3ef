"""Each file here lists its ``JOBS``."""
