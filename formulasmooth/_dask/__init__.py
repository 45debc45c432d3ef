"""Rows that lie in the partitions of a Dask frame."""
