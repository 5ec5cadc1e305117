"""A loopback GraphMind debugger, written from the protocol's description. It shares no code with the package.

test_peer.py checks it against GraphMind's own Python client.
"""

import contextlib
import itertools
import json
import logging
import socket
import threading
import time

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

PATIENCE = 15
_QUIET = logging.Logger("debugger", logging.CRITICAL)  # Clients hang up on purpose.


def _refuse_constant(name):
    raise ValueError(f"{name} is not JSON")


class Debugger:
    """`with Debugger() as debugger:` serves `debugger.url`.

    `frames` is all that arrived, `hellos` the handshakes, and `events` the rest without repeats of a (runId, seq).
    `decide(paused)` may answer each pause with an action, or with `("inject", value)`.
    Clear `greeting` to delay the handshake, and `reading` to stop reading after it. Unless `listening`, the port
    refuses connections until `listen()`.
    """

    def __init__(self, breakpoints=(), mode="run", decide=None, listening=True):
        self.breakpoints, self.mode, self.decide = list(breakpoints), mode, decide
        self.frames, self.sizes, self.hellos, self.events, self.headers, self.problems = [], [], [], [], [], []
        self.hangups = 0
        self.greeting, self.reading = threading.Event(), threading.Event()
        self.greeting.set()
        self.reading.set()
        self._changed = threading.Condition()
        self._connections, self._seen, self._owners, self._taken = [], set(), {}, 0
        self._numbers = itertools.count()
        self._listening, self._server = listening, None
        self._socket = socket.socket()
        self._socket.bind(("127.0.0.1", 0))
        self.url = f"ws://127.0.0.1:{self._socket.getsockname()[1]}/ingest"

    def __enter__(self):
        if self._listening:
            self.listen()
        return self

    def listen(self):
        self._socket.listen()
        limits = {"max_size": 16 * 2**20, "compression": None, "ping_interval": None, "close_timeout": 0.1}
        self._server = serve(self._serve, sock=self._socket, origins=[None], logger=_QUIET, **limits)
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def _accept(self):
        with contextlib.suppress(OSError, ValueError):  # It may be stopped before it has begun.
            self._server.serve_forever()

    def __exit__(self, *_):
        self.stop()
        assert not self.problems

    def stop(self):
        """Ends as a killed process would."""
        self.greeting.set()
        self.reading.set()
        self.drop()
        if self._server:
            self._server.shutdown()
            self._thread.join()
            self._server = None
        self._socket.close()

    def drop(self):
        """Cuts every connection without a closing handshake, and goes on listening."""
        for connection in list(self._connections):
            with contextlib.suppress(OSError):
                connection.socket.shutdown(socket.SHUT_RDWR)

    # Looking

    def payloads(self, type):
        return [event["payload"] for event in list(self.events) if event["type"] == type]

    def until(self, condition):
        """Waits for `condition()` to be true, and returns its value."""
        with self._changed:
            value = self._changed.wait_for(condition, PATIENCE)
        assert value, f"the debugger waited in vain; it last saw {[frame['type'] for frame in self.frames[-10:]]}"
        return value

    def wait_for(self, type, count=1):
        """The payloads of this type, once there are `count` of them."""
        self.until(lambda: len(self.payloads(type)) >= count)
        return self.payloads(type)

    def wait_for_hangup(self, count=1):
        """After this, all that a client sent has been read."""
        self.until(lambda: self.hangups >= count)

    def next_pause(self):
        self._taken += 1
        return self.wait_for("exec.paused", self._taken)[self._taken - 1]

    # Steering

    def resume(self, paused, action="continue", *output):
        payload = {"pauseId": paused["pauseId"], "action": action, **({"output": output[0]} if output else {})}
        runs = (event["runId"] for event in reversed(self.events) if event["payload"] is paused)
        self.send("exec.resume", payload, next(runs, "*"))

    def send(self, type, payload, run_id="*"):
        self.send_raw(self._envelope(type, payload, run_id))

    def send_raw(self, frame):
        for connection in list(self._connections):
            with contextlib.suppress(ConnectionClosed):
                connection.send(frame)

    def settle(self):
        """Returns once the clients have read all that was sent."""
        for connection in list(self._connections):
            # A client may answer a ping ahead of the frames that came with it, so it takes more than one.
            assert all(connection.ping().wait(PATIENCE) for _ in range(3))

    def _envelope(self, type, payload, run_id="*"):
        now = int(time.time() * 1000)
        envelope = {"gm": 1, "seq": next(self._numbers), "ts": now, "runId": run_id, "type": type, "payload": payload}
        return json.dumps(envelope)

    # One connection

    def _serve(self, connection):
        self._connections.append(connection)
        self.headers.append(connection.request.headers)
        token = None
        try:
            for text in connection:
                frame = self._read(text)
                if frame["type"] == "hello":
                    token = self._greet(connection, frame["payload"])
                else:
                    assert token, "an event came before hello"
                    self._store(frame, token)
                self.reading.wait()
        except ConnectionClosed:
            pass
        except Exception as problem:
            self.problems.append(problem)
        finally:
            with self._changed:
                self._connections.remove(connection)
                self.hangups += 1
                self._changed.notify_all()

    def _read(self, text):
        assert isinstance(text, str), "frames are text"
        frame = json.loads(text, parse_constant=_refuse_constant)
        kinds = {"gm": int, "seq": int, "ts": int | float, "runId": str, "type": str, "payload": dict}
        assert all(isinstance(frame.get(name), kind) for name, kind in kinds.items()), f"not an envelope: {text[:200]}"
        assert frame["gm"] == 1 and frame["seq"] >= 0
        self.frames.append(frame)
        self.sizes.append(len(text.encode()))
        return frame

    def _greet(self, connection, hello):
        with self._changed:
            self.hellos.append(hello)
            token = hello.get("resumeToken") or f"token-{len(self.hellos)}"
            self._changed.notify_all()
        self.greeting.wait()
        state = {"breakpoints": self.breakpoints, "mode": self.mode, "sessionToken": token}
        about = {"versions": {"protocol": 1, "viewer": "loopback"}, "capabilities": hello["capabilities"]}
        connection.send(self._envelope("hello.ack", about | state))
        return token

    def _store(self, frame, token):
        with self._changed:
            assert self._owners.setdefault(frame["runId"], token) == token, "this run belongs to another client"
            is_new = (frame["runId"], frame["seq"]) not in self._seen
            if is_new:
                self._seen.add((frame["runId"], frame["seq"]))
                self.events.append(frame)
            self._changed.notify_all()
        if is_new and frame["type"] == "exec.paused" and self.decide and (answer := self.decide(frame["payload"])):
            self.resume(frame["payload"], *([answer] if isinstance(answer, str) else answer))
