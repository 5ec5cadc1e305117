"""Catches calls and hands them to the engine. Only this part imports an SDK or an HTTP library."""
