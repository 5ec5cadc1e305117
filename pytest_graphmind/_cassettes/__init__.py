"""Recordings: their files, their secrets, and how requests find their replies."""
