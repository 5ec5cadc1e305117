"""The way of one call through the engine: a model call, its stream, a tool call and a run."""
