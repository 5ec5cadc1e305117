"""Measures replay against the bare SDK and against other recorders: `python -m benchmarks`."""
