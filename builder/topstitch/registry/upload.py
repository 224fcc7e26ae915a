"""Put a blob into a repository: skip it if present, mount it from another, or upload it."""

import threading
from collections.abc import Iterable, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from urllib.parse import urlencode

from topstitch.oci.digest import short
from topstitch.oci.image import Blob
from topstitch.oci.manifest import Descriptor
from topstitch.oci.parallel import MOST_REQUESTS, in_background
from topstitch.progress import Progress, metered
from topstitch.registry.auth import DeniedError
from topstitch.registry.download import RANGE_BYTES
from topstitch.registry.look_ahead import LookAhead
from topstitch.registry.reply import Reply
from topstitch.registry.retry import TransientError, retrying
from topstitch.registry.transport import Transport

_LARGE_UPLOADS_AT_ONCE = 4
_LARGEST_READ_AHEAD = 256 << 10
# A test may run for an hour between the question and the push, and a clean-up with it.
_HELD_SECONDS = 30


def has_blob(
    transport: Transport, scopes: Sequence[str], descriptor: Descriptor, *, may_log_in: bool = True
) -> bool:
    """Whether the repository holds a blob. Some registries answer 403 for one that they lack."""
    target = f"blobs/{descriptor.digest}"
    reply = transport.request("HEAD", target, scopes, may_log_in=may_log_in)
    reply = reply.finished().unless_transient()
    if reply.redirected and reply.status in (403, 405):
        # A signed URL may be good for GET alone.
        with closing(transport.request("GET", target, scopes, {"Range": "bytes=0-0"})) as reply:
            return reply.ok
    return reply.ok


def _whole(blob: Blob) -> list[bytes]:
    return list(blob.chunks())


class Uploader:
    """Puts blobs into one repository. It is safe to use from several threads."""

    def __init__(self, transport: Transport, scopes: Sequence[str], progress: Progress):
        self._transport, self._push, self._progress = transport, scopes, progress
        self._origin = transport.repository
        self._large_uploads = threading.Semaphore(_LARGE_UPLOADS_AT_ONCE)
        self._blob_locks: dict[str, threading.Lock] = {}
        self._held = LookAhead[bool](_HELD_SECONDS)
        self._early_requests = threading.Semaphore(MOST_REQUESTS)
        self._has_looked = False

    def look_for(self, blobs: Iterable[Descriptor]) -> None:
        """Begin to ask which of these blobs the repository holds."""

        def ask(blob: Descriptor, may_log_in: bool) -> bool:
            with self._early_requests:
                return has_blob(self._transport, self._push, blob, may_log_in=may_log_in)

        for blob in blobs:
            # Only the first may try a password, since many wrong ones can lock an account.
            self._held.start(blob.digest, partial(ask, blob, not self._has_looked))
            self._has_looked = True

    def put(self, blob: Blob) -> None:
        """Upload a blob unless the repository has it, with retries, one thread at a time."""

        def attempt() -> None:
            """Upload the blob once, unless the repository has it already."""
            ask = partial(has_blob, self._transport, self._push, blob.descriptor)
            if blob.is_new or not self._held.take(blob.descriptor.digest, ask):
                self._upload(blob)

        # While Distribution takes a blob a second time, it refuses manifests that name it.
        with self._blob_locks.setdefault(blob.descriptor.digest, threading.Lock()):
            # An upload that broke off is begun anew: registries disagree on how to continue one.
            retrying(attempt, self._progress)

    def _upload(self, blob: Blob) -> None:
        """Mount a blob from another repository if possible, or else start an upload and send it."""
        opened = self._mount(blob)
        if opened and opened.status == 201:
            return
        if blob.origin and blob.descriptor.size <= _LARGEST_READ_AHEAD:
            # It is fetched while the upload is opened.
            blob = replace(blob, chunks=in_background(partial(_whole, blob)).result)
        if not (opened and opened.status == 202):
            opened = self._transport.request("POST", "blobs/uploads/", self._push).finished()
            self._transport.expect(opened.unless_transient(), "start an upload", writing=True)
        with self._large_uploads if blob.descriptor.size > RANGE_BYTES else nullcontext():
            self._send(blob, opened.resolve(opened.header("Location")))

    def _send(self, blob: Blob, location: str) -> None:
        """Send a blob's whole content to an upload's location, in one PUT."""
        digest, size = blob.descriptor.digest, blob.descriptor.size
        # One PUT for the whole blob is the only form that every registry takes.
        reply = self._transport.request(
            "PUT",
            location + ("&" if "?" in location else "?") + urlencode({"digest": digest}),
            self._push,
            {"Content-Type": "application/octet-stream", "Content-Length": str(size)},
            lambda: metered(blob.chunks(), self._progress, f"Pushing {short(digest)}", size),
        ).finished()
        if reply.status in (404, 416):
            raise TransientError(
                f"{self._origin} lost the upload of {short(digest)}: {reply.complaint}",
                "If the registry has several replicas, check that they share their storage.",
            )
        self._transport.expect(
            self._transport.unless_transient(reply), f"upload the blob {digest}", writing=True
        )

    def _mount(self, blob: Blob) -> Reply | None:
        """Try to mount a blob from another repository. If that is refused, it must be copied."""
        if blob.origin is None or blob.origin.registry != self._origin.registry:
            return None
        query = urlencode({"mount": blob.descriptor.digest, "from": blob.origin.repository})
        scopes = [*self._push, f"repository:{blob.origin.repository}:pull"]
        try:
            reply = self._transport.request("POST", f"blobs/uploads/?{query}", scopes).finished()
        except DeniedError:
            return None
        # A busy registry is worth waiting for, when the other way is to copy gigabytes.
        return reply.unless_transient() if reply.status in (429, 502, 503, 504) else reply
