"""The link to a GraphMind debugger: one more decider at the gates, and one more reader of the events."""
