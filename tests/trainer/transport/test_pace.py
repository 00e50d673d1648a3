"""A server with many trainers asks them to send less often."""

import math
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from rlvitals.protocol import signals, wire
from rlvitals.transport.client import Client, Refused
from rlvitals.transport.pace import Pace


def record(columns, kind=None):
    block = wire.Block(np.array([1]), {name: np.array([x], float) for name, x in columns.items()})
    return wire.encode(wire.Batch({"events": [{"kind": kind}] if kind else []}, [block]))


@pytest.mark.parametrize(
    "columns, kind, is_news",
    [
        ({"x": 9, "new": 1e30, signals.NONFINITE_OBS: 0}, "state", False),
        ({"x": -11}, None, True),
        ({"x": 1e300}, None, True),
        ({"x": 1, "y": math.nan}, None, True),
        ({signals.NONFINITE_OBS: 1}, None, True),
        ({"x": 1}, "exception", True),
    ],
)
def test_bad_news_does_not_wait_for_its_turn(columns, kind, is_news):
    pace = Pace()
    pace.begin_sending()
    assert pace.is_due([record({"x": 1})])
    pace.seconds = 60
    assert not pace.is_due([record({"x": 1})])
    assert (pace.is_due([record(columns, kind)]), pace.begin_sending()) == (is_news, is_news)
    assert not pace.is_due([record(columns)])  # the same again is no news


def test_a_connection_is_kept_while_a_pace_is_set_and_made_again_if_it_was_closed():
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            sent = self.rfile.read(int(self.headers["Content-Length"]))
            ports.append(self.client_address[1])
            body = b'{"receipts": [], "send_every": 1, "detail": "why"}'
            self.send_response(422 if sent == b"bad" else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)
            self.close_connection |= sent == b"hang up"

        def log_message(self, *_):
            pass

    ports = []
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        client = Client(f"http://127.0.0.1:{server.server_port}", None)
        for body in (b"unpaced", b"paced", b"hang up", b"again"):
            assert client.ingest([body]) == []
        with pytest.raises(Refused, match="why"):
            client.ingest([b"bad"])
        server.shutdown()
    assert [ports.index(port) for port in ports] == [0, 1, 1, 3, 3]
