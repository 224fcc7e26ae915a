"""A real registry behind a relay that records each request and lets a test step in."""

import http.client
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.registry import Registry


class WatchedRegistry(Registry):
    def __init__(self, host, folder):
        super().__init__(host, folder)
        self.requests = []
        # Called with the method and path before each is passed on; a status refuses it.
        self.before = lambda method, path: None

    @property
    def writes(self):
        return [(method, path) for method, path in self.requests if method not in ("GET", "HEAD")]


@contextmanager
def watching(registry):
    class Relay(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            watched.requests.append((self.command, self.path))
            if status := watched.before(self.command, self.path):
                status, headers, answer = status, [("Content-Length", "0")], b""
            else:
                upstream = http.client.HTTPConnection(registry.host)
                upstream.request(self.command, self.path, body, dict(self.headers))
                reply = upstream.getresponse()
                status, headers, answer = reply.status, reply.getheaders(), reply.read()
                upstream.close()
            with suppress(ConnectionError):  # The test may have killed the client.
                self.send_response_only(status)
                for name, value in headers:
                    if name.lower() != "transfer-encoding":
                        self.send_header(name, value)
                self.send_header("Connection", "close")
                self.end_headers()
                self.wfile.write(answer)

        def log_message(self, *arguments):
            """cosign tries TLS first, which would be logged as a bad request."""

        do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        watched = WatchedRegistry(f"127.0.0.1:{server.server_port}", registry.folder)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield watched
        finally:
            server.shutdown()
