"""Timings beside peers. ``docs/speed.md`` gives the method and the figures."""
