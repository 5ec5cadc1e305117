"""Proof that a block opened no socket, and that no file holds a secret."""

import contextlib
import socket

import pytest


@contextlib.contextmanager
def no_sockets():
    """Refuses every connection and name look-up, and fails even if the refusal was swallowed."""
    tried = []

    def refuse(*arguments, **_):
        tried.append(arguments)
        raise AssertionError(f"a socket was opened: {arguments}")

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in ((socket.socket, "connect"), (socket.socket, "connect_ex"), (socket, "getaddrinfo")):
            patch.setattr(owner, name, refuse)
        yield
    assert tried == []


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_kept_out(folder, *secrets):
    files = contents(folder)
    assert files, "nothing was written, so this check would prove nothing"
    assert [(name, secret) for name, data in files.items() for secret in secrets if secret.encode() in data] == []
