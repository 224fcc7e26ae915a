"""A front on loopback for a real registry. It records requests and injects faults."""

import base64
import http.client
import json
import re
import secrets
import selectors
import socket
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

_HOP_BY_HOP = ("connection", "content-length", "transfer-encoding", "date", "server")


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    body: bytes
    sent: int = 0  # Bytes of the answer's body.

    def matches(self, pattern):
        return re.search(pattern, f"{self.method} {self.target}")

    @property
    def query(self):
        return parse_qs(urlsplit(self.target).query)


@dataclass
class Answer:
    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    stop_after: int | None = None  # Bytes of the body; -1 for not even the status line.
    stall: bool = False  # Go silent at that point, rather than hang up.


@dataclass
class _Rule:
    pattern: str
    answer: object
    times: int | None


class Front:
    def __init__(self, upstream):
        self.upstream = upstream
        self.host = ""
        self.requests = []
        self.tunnels = {}  # As a forward proxy: from the names that it knows to loopback hosts.
        self.closing = threading.Event()
        self.stalled = threading.Event()
        self._rules = []
        self._lock = threading.Lock()

    def on(self, pattern, answer, times=None):
        """`answer` is an Answer, or a function of the request; None from it passes it on."""
        self._rules.append(_Rule(pattern, answer, times))

    def heal(self):
        self._rules.clear()

    def seen(self, pattern):
        return [request for request in self.requests if request.matches(pattern)]

    def forward(self, request):
        """The real registry's answer."""
        connection = http.client.HTTPConnection(self.upstream, timeout=60)
        try:
            target = re.sub(r"^http://[^/]+", "", request.target)
            connection.request(request.method, target, request.body, request.headers)
            response = connection.getresponse()
            return Answer(response.status, response.read(), dict(response.getheaders()))
        finally:
            connection.close()

    def cut(self, after, stall=False):
        def answer(request):
            real = self.forward(request)
            return Answer(real.status, real.body, real.headers, after, stall)

        return answer

    def answer(self, request):
        self.requests.append(request)
        for rule in self._rules:
            with self._lock:
                if rule.times == 0 or not request.matches(rule.pattern):
                    continue
                rule.times = rule.times and rule.times - 1
            if answer := rule.answer(request) if callable(rule.answer) else rule.answer:
                return answer
        return self.forward(request)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):
            if self.rfile.peek(1)[:1] != b"\x16":  # A TLS greeting has no line to wait for.
                return super().handle()
            self.wfile.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        return None

    def serve(self):
        front, length = self.server.front, int(self.headers.get("Content-Length", 0))
        headers = {name: ", ".join(self.headers.get_all(name)) for name in self.headers}
        request = Request(self.command, self.path, headers, self.rfile.read(length))
        answer = front.answer(request) if len(request.body) == length else Answer(400)
        if answer.stop_after != -1:
            self.send_response(answer.status)
            for name, value in answer.headers.items():
                if name.lower() not in _HOP_BY_HOP:
                    self.send_header(name, value)
            self.send_header("Content-Length", len(answer.body))
            self.end_headers()
            body = b"" if self.command == "HEAD" else answer.body[: answer.stop_after]
            request.sent = len(body)
            self.wfile.write(body)
        if answer.stall:
            front.stalled.set()
            front.closing.wait()
        self.close_connection |= answer.stop_after is not None

    do_GET = do_HEAD = do_POST = do_PUT = serve

    def do_CONNECT(self):
        front = self.server.front
        front.requests.append(Request("CONNECT", self.path, dict(self.headers), b""))
        if self.path not in front.tunnels:
            return self.send_error(403)
        host, port = front.tunnels[self.path].split(":")
        self.close_connection = True
        with socket.create_connection((host, port)) as far, selectors.DefaultSelector() as ends:
            ends.register(far, selectors.EVENT_READ)
            ends.register(self.connection, selectors.EVENT_READ)
            self.send_response(200)
            self.end_headers()
            while not front.closing.is_set():
                for ready in (key.fileobj for key, _ in ends.select(0.1)):
                    if not (data := ready.recv(1 << 16)):
                        return None
                    (self.connection if ready is far else far).sendall(data)
        return None

    def log_message(self, *_):
        pass


@contextmanager
def fronting(upstream):
    front = Front(upstream)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.front, front.host = front, f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield front
        finally:
            front.closing.set()
            server.shutdown()


def basic(user, password):
    return base64.b64encode(f"{user}:{password}".encode()).decode()


class TokenService:
    """Makes a front demand Bearer tokens, which it hands out at /token."""

    def __init__(self, front, login=None, refresh_token=None):
        self.front, self.login, self.refresh_token = front, login, refresh_token
        self.tokens = {}  # From each live token to its scopes.
        self.issued = []
        self.reply = lambda token: {"token": token}
        self.grants = lambda scopes: scopes
        self.challenge = f'Bearer realm="http://{front.host}/token",service="test"'
        self.challenge_after_expiry = None
        front.on(r"^\w+ /token", self._issue)
        front.on(r" /v2/", self._guard)

    def _issue(self, request):
        if request.method == "POST":
            form = parse_qs(request.body.decode())
            allowed = form["refresh_token"] == [self.refresh_token]
            scopes = form["scope"][0].split()
        else:
            allowed = request.headers.get("Authorization") == (self.login and f"Basic {self.login}")
            scopes = request.query.get("scope", [])
        if not allowed:
            return Answer(401, f"bad login: {request.headers.get('Authorization')}".encode())
        self.issued.append(token := secrets.token_hex(12))
        self.tokens[token] = self.grants(scopes)
        return Answer(200, json.dumps(self.reply(token)).encode())

    def _guard(self, request):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        name = re.search(r"/v2/(.+)/(?:blobs|manifests|tags|referrers)/", request.target)
        needed = [(name and name[1], "pull" if request.method in ("GET", "HEAD") else "push")]
        needed += [(source, "pull") for source in request.query.get("from", [])]
        scopes = [scope.split(":") for scope in self.tokens.get(token, [])]
        granted = {(each[1], action) for each in scopes for action in each[-1].split(",")}
        if granted.issuperset(needed):
            return None
        challenge = (token and self.challenge_after_expiry) or self.challenge
        return Answer(401, f"<html>{token}</html>".encode(), {"WWW-Authenticate": challenge})
