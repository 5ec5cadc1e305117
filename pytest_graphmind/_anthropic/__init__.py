"""The seam in the Anthropic SDK."""
