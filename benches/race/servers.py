"""A minimal HTTP server on loopback, used as the HTTP sink's endpoint and as a schema registry."""

import asyncio
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)


@dataclass
class MockServer:
    response: bytes
    url: str = ""
    cpu_clock_id: int = 0
    bodies: list[bytes] = field(default_factory=list)
    transports: list[asyncio.Transport] = field(default_factory=list)

    def get_cpu_seconds(self) -> float:
        return time.clock_gettime(self.cpu_clock_id)


class HttpConnection(asyncio.Protocol):
    def __init__(self, server: MockServer) -> None:
        self.server, self.pending = server, b""

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        self.server.transports.append(transport)

    def data_received(self, data: bytes) -> None:
        data = self.pending + data
        while (header_end := data.find(b"\r\n\r\n")) >= 0:
            content_length = CONTENT_LENGTH.search(data, 0, header_end)
            body_end = header_end + 4 + (int(content_length[1]) if content_length else 0)
            if len(data) < body_end:
                break
            self.server.bodies.append(data[header_end + 4 : body_end])
            self.transport.write(self.server.response)
            data = data[body_end:]
        self.pending = data


@contextmanager
def start_server(body: bytes = b"") -> Iterator[MockServer]:
    """Responds to every request with status 200 and `body`, and records the request bodies."""
    server = MockServer(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body))
    loop = asyncio.new_event_loop()
    listener = loop.run_until_complete(loop.create_server(lambda: HttpConnection(server), "127.0.0.1", 0, backlog=1024))
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    server.url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    server.cpu_clock_id = time.pthread_getcpuclockid(thread.ident)
    try:
        yield server
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        listener.close()
        for transport in server.transports:
            transport.abort()
        loop.run_until_complete(asyncio.sleep(0))
        loop.close()
