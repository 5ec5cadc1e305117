"""Decides what answers a call: a gate's decision, a script, the recording or the network. It imports no SDK."""
