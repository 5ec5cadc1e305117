"""The parts of a session: its runs, its log, its paused calls, and what must hold between them. No I/O."""
