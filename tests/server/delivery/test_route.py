"""Webhooks through a proxy. It and the receiver are on loopback, and no name is looked up."""

import socket
import ssl

import pytest

from rlvitals_server.delivery import sender
from rlvitals_server.delivery.formats import Post
from rlvitals_server.delivery.guard import Guard
from support.receivers import Proxy, Receiver

NAMES = {"public.example": "8.8.8.8", "inside.example": "10.0.0.1", "link.example": "169.254.0.1"}


@pytest.fixture
def send(scheme, certificate, monkeypatch):
    """Returns the error, if any."""
    look_up, connect = socket.getaddrinfo, socket.create_connection

    def only_known(host, port, family=0, type=0):
        return look_up(NAMES.get(host, host), port, family, type, flags=socket.AI_NUMERICHOST)

    def only_loopback(address, *arguments):
        if address[0] != "127.0.0.1":
            raise OSError(0, "went directly")
        return connect(address, *arguments)

    monkeypatch.setattr(socket, "getaddrinfo", only_known)
    monkeypatch.setattr(socket, "create_connection", only_loopback)
    monkeypatch.setattr(sender, "_tls", lambda: ssl.create_default_context(cafile=certificate))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    with Receiver(tls if scheme == "https" else None) as receiver, Proxy(receiver.port) as proxy:
        monkeypatch.setenv(f"{scheme}_proxy", f"http://me:p%40ss@{proxy.address}")
        monkeypatch.setenv("no_proxy", "")

        def attempt(host, *guard):
            post = Post(f"{scheme}://{host}/hook/s3cr3t", {}, b"{}")
            return sender.send(post, Guard(*guard or [False]), 0).error

        attempt.receiver, attempt.proxy = receiver, proxy
        yield attempt


@pytest.mark.parametrize("scheme", ["https"])
def test_https_goes_through_a_tunnel_that_sees_no_secret(send):
    assert send("unknown.example") is None
    (head,), (post,) = send.proxy.heads, send.receiver.posts
    assert head.startswith("CONNECT unknown.example:443 ") and "s3cr3t" not in head
    assert "Proxy-Authorization: Basic bWU6cEBzcw==" in head
    assert (post.path, post.headers["host"]) == ("/hook/s3cr3t", "unknown.example")
    assert "proxy-authorization" not in post.headers
    assert "TLS failed" in send("impostor.example")
    send.proxy.answer = b"407 s3cr3t"
    assert send("unknown.example") == "not sent: no way through HTTPS_PROXY (HTTP 407)"


@pytest.mark.parametrize("scheme", ["http"])
def test_plain_http_has_its_own_proxy_and_exceptions_to_it(send, monkeypatch):
    assert send("unknown.example:81") is None
    assert send(f"127.0.0.1:{send.receiver.port}") is None
    monkeypatch.setenv("no_proxy", "inside.example")
    assert send("inside.example") == "no connection: went directly"
    (head,) = send.proxy.heads
    assert head.startswith("POST http://unknown.example:81/hook/s3cr3t ") and "bWU6cEBzcw==" in head
    monkeypatch.setenv("http_proxy", f"socks5://{send.proxy.address}")
    assert "HTTP_PROXY must look like" in send("unknown.example")


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_guard_holds_behind_a_proxy(send, scheme):
    assert "never allowed" in send("link.example")
    for host in ("inside.example", "10.0.0.1", "unknown.example"):
        assert "RLVITALS_WEBHOOK_ALLOW" in send(host, True)
    assert send.proxy.heads == []
    assert send("unknown.example", True, ("unknown.example",)) is None
    # Only TLS shows that the proxy reached the address that was checked.
    assert (send("public.example", True) is None) == (scheme == "https")
