"""How an agent's behaviour differs between recordings: a verdict for each cassette, and equal changes grouped."""
