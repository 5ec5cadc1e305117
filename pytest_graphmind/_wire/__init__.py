"""Messages requests and replies as they travel, in both directions."""
