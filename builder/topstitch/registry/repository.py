"""One repository in a registry, as a source and as a destination."""

from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import urlencode, urljoin

import urllib3
from urllib3 import BaseHTTPResponse

from topstitch.errors import NotFoundError, OutsideError
from topstitch.oci.compression import CHUNK
from topstitch.oci.digest import DIGEST, short, verified
from topstitch.oci.image import Blob
from topstitch.oci.manifest import LARGEST_DOCUMENT, MANIFEST_TYPES, Descriptor, Manifest, from_json
from topstitch.oci.reference import Reference
from topstitch.progress import SILENT, Progress, metered
from topstitch.registry.transport import Body, Transport

_ACCEPT = {"Accept": ", ".join(MANIFEST_TYPES)}


class Repository:
    def __init__(self, reference: Reference, progress: Progress = SILENT):
        self.origin = Reference(reference.registry, reference.repository)
        self._transport = Transport(reference.registry)
        self._progress = progress
        self._pull = [f"repository:{reference.repository}:pull"]
        self._push = [f"repository:{reference.repository}:pull,push"]

    def manifest(self, tag_or_digest: str | None) -> Manifest:
        name = tag_or_digest or "latest"
        response = self._request("GET", f"manifests/{name}", self._pull, _ACCEPT)
        self._expect(response, f"read the manifest {name}")
        raw = response.read(LARGEST_DOCUMENT)
        if DIGEST.fullmatch(name):
            raw = b"".join(verified([raw], name, f"the manifest from {self.origin}"))
        return Manifest(raw)

    def blob(self, descriptor: Descriptor) -> Iterator[bytes]:
        response = self._request("GET", f"blobs/{descriptor.digest}", self._pull)
        self._expect(response, f"read the blob {descriptor.digest}")
        what = f"blob {short(descriptor.digest)} from {self.origin}"
        try:
            yield from verified(response.stream(CHUNK, False), descriptor.digest, what)
        except urllib3.exceptions.HTTPError as error:
            raise OutsideError(f"lost the connection in {what}", "Try again.") from error
        finally:
            response.close()

    def tags(self) -> list[str]:
        tags: list[str] = []
        page: str | None = "tags/list?n=1000"
        while page:
            response = self._request("GET", page, self._pull)
            self._expect(response, "list the tags")
            tags += from_json(response.read(), f"the tag list of {self.origin}").get("tags") or []
            page = response.headers.get("Link", "").partition("<")[2].partition(">")[0]
        return tags

    def digest_of(self, tag_or_digest: str) -> str | None:
        try:
            return self.manifest(tag_or_digest).digest
        except NotFoundError:
            return None

    def put_blob(self, blob: Blob) -> None:
        digest, size = blob.descriptor.digest, blob.descriptor.size
        probe = self._request("HEAD", f"blobs/{digest}", self._push)
        probe.drain_conn()
        if probe.status == 200:
            return
        response = self._mount(blob)
        if response and response.status == 201:
            return
        if not (response and response.status == 202):
            response = self._request("POST", "blobs/uploads/", self._push)
            self._expect(response, "start an upload")
            response.drain_conn()
        location = response.headers["Location"]
        response = self._request(
            "PUT",
            location + ("&" if "?" in location else "?") + urlencode({"digest": digest}),
            self._push,
            {"Content-Type": "application/octet-stream", "Content-Length": str(size)},
            lambda: metered(blob.chunks(), self._progress, f"Pushing {short(digest)}", size),
        )
        self._expect(response, f"upload the blob {digest}")
        response.drain_conn()

    def put_manifest(self, manifest: Manifest, tag: str | None = None) -> None:
        name = tag or manifest.digest
        headers = {"Content-Type": manifest.media_type, "Content-Length": str(len(manifest.raw))}
        response = self._request(
            "PUT", f"manifests/{name}", self._push, headers, lambda: [manifest.raw]
        )
        self._expect(response, f"write the manifest {name}")
        response.drain_conn()

    def _mount(self, blob: Blob) -> BaseHTTPResponse | None:
        if blob.origin is None or blob.origin.registry != self.origin.registry:
            return None
        query = urlencode({"mount": blob.descriptor.digest, "from": blob.origin.repository})
        scopes = [*self._push, f"repository:{blob.origin.repository}:pull"]
        response = self._request("POST", f"blobs/uploads/?{query}", scopes)
        response.drain_conn()
        return response

    def _request(
        self,
        method: str,
        target: str,
        scopes: Sequence[str],
        headers: Mapping[str, str] | None = None,
        body: Body | None = None,
    ) -> BaseHTTPResponse:
        url = urljoin(f"/v2/{self.origin.repository}/", target)
        return self._transport.request(method, url, scopes, headers, body)

    def _expect(self, response: BaseHTTPResponse, action: str) -> None:
        if 200 <= response.status < 300:
            return
        said = " ".join(response.read(300).decode(errors="replace").split())
        response.close()
        message = f"cannot {action} in {self.origin}: HTTP {response.status} {said}"
        if response.status == 404:
            raise NotFoundError(message, "Check the name, and that the image was not deleted.")
        if response.status in (401, 403):
            raise OutsideError(message, f"Run `docker login {self.origin.registry}`.")
        raise OutsideError(message, "Try again, or look at the registry's log.")
