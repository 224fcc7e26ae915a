"""Wheels made on the spot, and a package index on loopback that serves them."""

import base64
import hashlib
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from topstitch.python_env.records import record_hash


def make_wheel(folder, name, version, files=None, tag="py3-none-any", metadata="", scripts=None):
    info = f"{name}-{version}.dist-info"
    contents = {
        **({f"{name}/__init__.py": f"VERSION = {version!r}\n"} if files is None else files),
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    if scripts:
        contents[f"{info}/entry_points.txt"] = f"[console_scripts]\n{scripts}\n"
    rows = [
        f'"{path}",{record_hash([text.encode()])},{len(text)}\n' for path, text in contents.items()
    ]
    contents[f"{info}/RECORD"] = "".join([*rows, f"{info}/RECORD,,\n"])
    folder.mkdir(parents=True, exist_ok=True)
    wheel = folder / f"{name}-{version}-{tag}.whl"
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, text in contents.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return wheel


class Index:
    """Serves the wheels in `folder`. With `login`, as "user:password", it demands that."""

    def __init__(self, folder, login):
        self.folder, self.login, self.requests = folder, login, []
        self.host = None

    @property
    def url(self):
        return f"http://{self.host}/simple"

    def add(self, *arguments, **options):
        return make_wheel(self.folder, *arguments, **options)

    def answer(self, path, authorization):
        self.requests.append(path)
        if (
            self.login
            and authorization != f"Basic {base64.b64encode(self.login.encode()).decode()}"
        ):
            return 401, b""
        _, section, name, *_ = path.partition("?")[0].split("/")
        if section == "files":
            file = self.folder / name
            return (200, file.read_bytes()) if file.exists() else (404, b"")
        links = [
            f'<a href="/files/{w.name}#sha256={hashlib.sha256(w.read_bytes()).hexdigest()}">w</a>'
            for w in self.folder.glob(f"{name.replace('-', '_')}-*.whl")
        ]
        return (200, f"<!DOCTYPE html>{''.join(links)}".encode()) if links else (404, b"")


@contextmanager
def running_index(folder, login=None):
    index = Index(folder, login)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = index.answer(self.path, self.headers["Authorization"])
            self.send_response(status)
            is_page = self.path.startswith("/simple")
            self.send_header("Content-Type", "text/html" if is_page else "application/zip")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        index.host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield index
        finally:
            server.shutdown()
