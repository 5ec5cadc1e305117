"""The adapter for LiteLLM. Its calls through the OpenAI SDK are caught there; these are its own ways out."""
