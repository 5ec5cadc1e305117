"""Holding calls, and deciding what becomes of them."""
