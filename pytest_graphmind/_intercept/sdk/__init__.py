"""The adapter for clients of the Anthropic SDK."""
