"""Finds the answer to a request: in a recording, among the scripted replies, or from the stand-in."""
