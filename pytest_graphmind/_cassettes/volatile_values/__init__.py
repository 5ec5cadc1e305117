"""Values that differ in every run: how they are written, and finding them in texts, requests and replies."""
