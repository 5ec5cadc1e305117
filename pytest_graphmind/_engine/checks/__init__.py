"""What must hold of a run: a test's assertions, and the checks at the close."""
