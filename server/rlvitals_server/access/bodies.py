"""Read a request's body within a limit, which holds after decompression too."""

import zlib

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

from rlvitals_server.access.refusal import Refusal


async def read(receive: Receive, headers: dict[bytes, bytes], limit: int) -> bytes:
    too_large = f"body: larger than the limit of {limit / 2**20:g} MB"
    length = headers.get(b"content-length", b"")
    if length.isdigit() and (len(length) > 18 or int(length) > limit):
        raise Refusal(413, too_large)
    encoding = headers.get(b"content-encoding", b"identity").strip().lower()
    if encoding not in (b"identity", b"gzip"):
        raise Refusal(415, "Content-Encoding: only gzip is understood")
    parts, size, more = [], 0, True
    while more:
        message = await receive()
        if message["type"] != "http.request":
            raise ClientDisconnect
        parts.append(message.get("body", b""))
        size, more = size + len(parts[-1]), message.get("more_body", False)
        if size > limit:
            raise Refusal(413, too_large, unread=more)
    body = b"".join(parts)
    if encoding == b"gzip":
        body = await run_in_threadpool(_inflate, body, limit + 1)
        if len(body) > limit:
            raise Refusal(413, f"{too_large} once decompressed", unread=False)
    return body


def _inflate(packed: bytes, most: int) -> bytes:
    inflater = zlib.decompressobj(16 + zlib.MAX_WBITS)
    try:
        body = inflater.decompress(packed, most)
    except zlib.error:
        body = b""
    if len(body) < most and (not inflater.eof or inflater.unused_data):
        raise Refusal(400, "body: not one whole gzip stream", unread=False)
    return body


def replay(body: bytes, receive: Receive) -> Receive:
    waiting = [{"type": "http.request", "body": body}]

    async def again() -> Message:
        return waiting.pop() if waiting else await receive()

    return again
