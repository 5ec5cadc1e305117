"""The adapter for other processes: a loopback server in front of the engine."""
