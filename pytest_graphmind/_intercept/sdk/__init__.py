"""The adapter for clients of the Anthropic and OpenAI SDKs, which one generator has made alike."""
