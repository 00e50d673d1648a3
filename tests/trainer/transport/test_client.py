"""The way to a server. The receiver and its proxy are on loopback."""

import ssl

import pytest

from rlvitals.transport.client import Client, Unavailable
from support.receivers import Proxy, Receiver


@pytest.fixture(params=[0, 1], ids=["a connection each", "a kept connection"])
def refusal(request):
    def send(url):
        client = Client(url, "s3cr3t")
        client.pace.seconds = request.param
        with pytest.raises(Unavailable) as raised:
            client.ingest([b"record"])
        return raised.value

    return send


def test_a_redirect_is_not_followed_and_plain_http_loads_no_certificates(refusal, monkeypatch):
    monkeypatch.setattr(ssl.SSLContext, "load_default_certs", None)
    with Receiver() as receiver:
        receiver.replies.append((302, {"Location": receiver.url}))
        assert refusal(receiver.url).status == 302
    assert len(receiver.posts) == 1


@pytest.mark.parametrize("is_proxied", [False, True])
def test_https_needs_a_certificate_that_is_trusted(refusal, certificate, monkeypatch, is_proxied):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    with Receiver(tls) as receiver, Proxy(receiver.port) as proxy:
        monkeypatch.setenv("https_proxy", f"http://{proxy.address}")
        monkeypatch.setenv("no_proxy", "")
        url = "https://unknown.example" if is_proxied else receiver.url
        assert "CERTIFICATE_VERIFY_FAILED" in str(refusal(url))
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        receiver.replies.append((503, {}))
        assert refusal(url).status == 503
    assert [post.body for post in receiver.posts] == [b"record"]
    assert len(proxy.heads) == 2 * is_proxied and "s3cr3t" not in "".join(proxy.heads)
