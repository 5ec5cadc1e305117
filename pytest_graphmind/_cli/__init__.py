"""The `pytest-graphmind` command."""
