"""What must hold at the close of every run."""
