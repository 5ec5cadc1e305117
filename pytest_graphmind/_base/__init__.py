"""Small tools that know nothing of agents: waiting, text, JSON, stacks and the event log."""
