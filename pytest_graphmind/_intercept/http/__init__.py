"""Catches the requests that are not the SDK's, in each HTTP library, and hands them to the harness."""
