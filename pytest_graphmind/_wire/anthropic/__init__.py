"""The dialect of Anthropic's Messages API, also as Bedrock, Vertex and Foundry speak it."""
