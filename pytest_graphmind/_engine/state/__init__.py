"""What one harness knows: its runs and calls, what happened, and what went wrong. No I/O."""
