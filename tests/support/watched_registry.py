"""A real registry behind a relay that records each request and lets a test step in."""

import http.client
import json
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.images import OCI, digest
from tests.support.registry import Registry


class WatchedRegistry(Registry):
    def __init__(self, host, real):
        super().__init__(host, real.folder)
        self._real_host = real.host
        self.requests = []
        # Set to a dict to add the referrers API, which the real registry lacks.
        self.referrers = None
        # Called with the method and path before each is passed on; a status refuses it.
        self.before = lambda method, path: None

    def answer(self, method, path, body, headers):
        if status := self.before(method, path):
            return status, [("Content-Length", "0")], b""
        if self.referrers is not None and "/referrers/" in path:
            listed = self.referrers.get(path.partition("?")[0].rpartition("/")[2], [])
            index = {"schemaVersion": 2, "mediaType": OCI["index"], "manifests": listed}
            return 200, [("Content-Type", OCI["index"])], json.dumps(index).encode()
        with closing(http.client.HTTPConnection(self._real_host)) as real:
            real.request(method, path, body, headers)
            reply = real.getresponse()
            stored = (method, reply.status) == ("PUT", 201) and "/manifests/" in path
            added = self._list_referrer(body) if stored and self.referrers is not None else []
            return reply.status, reply.getheaders() + added, reply.read()

    def _list_referrer(self, body):
        manifest = json.loads(body)
        if "subject" not in manifest:
            return []
        entry = {key: manifest[key] for key in ("mediaType", "artifactType", "annotations")}
        subject = manifest["subject"]["digest"]
        self.referrers.setdefault(subject, []).append(
            {**entry, "digest": digest(body), "size": len(body)}
        )
        return [("OCI-Subject", subject)]

    @property
    def writes(self):
        return [(method, path) for method, path in self.requests if method not in ("GET", "HEAD")]


@contextmanager
def watching(registry):
    class Relay(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            watched.requests.append((self.command, self.path))
            status, headers, answer = watched.answer(
                self.command, self.path, body, dict(self.headers)
            )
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
        watched = WatchedRegistry(f"127.0.0.1:{server.server_port}", registry)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield watched
        finally:
            server.shutdown()
