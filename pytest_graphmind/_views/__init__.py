"""Reads a run and shows it: as a graph, a transcript or a page."""
