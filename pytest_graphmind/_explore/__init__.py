"""Runs a scenario again and again, each time with something else going wrong."""
