"""Binds the volatile values of a run to the recorded ones."""
