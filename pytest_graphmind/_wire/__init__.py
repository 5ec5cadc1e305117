"""Requests and replies as they travel, and the dialects that give them meaning."""
