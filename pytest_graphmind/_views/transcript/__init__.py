"""A recording as text: what `show` prints and `diff` compares."""
