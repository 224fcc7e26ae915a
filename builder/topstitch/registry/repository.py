"""One repository in a registry, as a source and as a destination."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from topstitch.errors import NotFoundError, OutsideError
from topstitch.oci.artifact_types import RefusedTypeError, is_attestation, with_common_types
from topstitch.oci.digest import DIGEST, short, verified
from topstitch.oci.image import Blob, HeldBackError
from topstitch.oci.manifest import MANIFEST_TYPES, OCI_INDEX, Descriptor, Json, Manifest, from_json
from topstitch.oci.parallel import MOST_REQUESTS, in_background, in_parallel
from topstitch.oci.reference import Reference
from topstitch.progress import SILENT, Progress
from topstitch.registry import referrers
from topstitch.registry.auth import DeniedError
from topstitch.registry.download import Download
from topstitch.registry.look_ahead import LookAhead
from topstitch.registry.reply import Reply
from topstitch.registry.retry import TransientError, retrying
from topstitch.registry.transport import Hosts, Transport
from topstitch.registry.upload import Uploader, has_blob

_ACCEPT = {"Accept": ", ".join(MANIFEST_TYPES)}
_NEXT_PAGE = re.compile(r'<([^>]*)>[^,]*rel="?next')
_REFUSED_TYPE = re.compile(rb"MANIFEST_INVALID|UNSUPPORTED|(?i:(?:media|artifact) ?type)")
# How old an early answer about a tag may be, since another job can take the tag.
_FRESH_SECONDS = 5


class Repository:
    """A client for one repository. It is safe to use from several threads."""

    blobs_at_once = MOST_REQUESTS

    def __init__(
        self,
        reference: Reference,
        progress: Progress = SILENT,
        hosts: Hosts | None = None,
        *,
        pushing: bool = False,
    ):
        """Create a client.

        With `pushing`, one token with push scope serves all requests. A 403 on reading a manifest
        may then count as missing: a write will show a real denial.
        """
        self.origin = Reference(reference.registry, reference.repository)
        self._transport = Transport(self.origin, {} if hosts is None else hosts)
        self._progress = progress
        self._push = [f"repository:{reference.repository}:pull,push"]
        self._pull = self._push if pushing else [f"repository:{reference.repository}:pull"]
        self._is_pushing = pushing
        self._uploader = Uploader(self._transport, self._push, progress)
        # The digest that the registry gave in answer to each name that was written.
        self._confirmed: dict[str, str] = {}
        self._lacks_referrers_api = False
        self._fallback = referrers.FallbackIndex(
            self.origin, self._manifest_or_none, self._write, self._may_hold, progress
        )
        self._heads: dict[str, Future[bytes | None]] = {}
        self._links: dict[str, str] = {}
        self._early_digests = LookAhead[str | None](_FRESH_SECONDS)
        self._early_referrers = LookAhead[list[Json]](_FRESH_SECONDS)

    @property
    def has_access(self) -> bool:
        """Whether the registry has served this client, so that its password is not a wrong one."""
        return self._transport.has_access

    def look_ahead(
        self,
        *,
        blobs: Iterable[Descriptor] = (),
        names: Iterable[str] = (),
        subjects: Iterable[str] = (),
    ) -> None:
        """Begin the reads that a push is about to make. It waits for none, and writes nothing.

        The next `put_blob` of each blob, `digest_of` of each name and `referrers` of each subject
        then use those answers.
        """
        for name in names:
            self._early_digests.start(name, partial(self._digest_of, name))
        for subject in subjects:
            self._early_referrers.start(subject, partial(self._referrers, subject))
        self._uploader.look_for(blobs)

    def manifest(self, tag_or_digest: str | None) -> Manifest:
        """Fetch a manifest by tag or digest, by default that of `latest`."""
        name = tag_or_digest or "latest"
        reply = self._fetch("GET", f"manifests/{name}", self._pull, _ACCEPT)
        return self._manifest_in(reply, name)

    def blob(self, descriptor: Descriptor) -> Iterator[bytes]:
        """Download a blob as chunks, and check its digest at the end."""
        download = self._download(descriptor, self._progress)
        head = self._heads.pop(descriptor.digest, None)
        return verified(download.whole(head), descriptor.digest, download.what)

    def part(self, descriptor: Descriptor, start: int, stop: int) -> bytes | None:
        """Download a byte range of a blob."""
        return self._download(descriptor, self._progress).part(start, stop)

    def read_ahead(self, descriptor: Descriptor) -> None:
        """Begin to download the start of a blob in the background, for a later `blob`."""
        if descriptor.digest not in self._heads:
            self._heads[descriptor.digest] = in_background(self._download(descriptor, SILENT).head)

    def holds(self, descriptor: Descriptor) -> bool:
        """Whether the repository has a blob."""
        return retrying(lambda: has_blob(self._transport, self._pull, descriptor), self._progress)

    def tags(self) -> list[str]:
        """List all tags of the repository, over all pages."""
        first = self._fetch("GET", "tags/list?n=1000", self._pull)
        return [
            tag for page in self._pages(first, "list the tags") for tag in page.get("tags") or []
        ]

    def digest_of(self, tag_or_digest: str) -> str | None:
        """Return the digest of a tag or manifest, or None if the repository lacks it."""
        return self._early_digests.take(tag_or_digest, partial(self._digest_of, tag_or_digest))

    def referrers(self, subject: str, artifact_type: str | None = None) -> list[Json]:
        """The descriptors of the manifests whose subject is this digest."""
        found = self._early_referrers.take(subject, partial(self._referrers, subject))
        return [entry for entry in found if artifact_type in (None, entry.get("artifactType"))]

    def put_blob(self, blob: Blob) -> None:
        """Upload a blob, unless the repository has it or can mount it."""
        self._uploader.put(blob)

    def put_manifest(self, manifest: Manifest, tag: str | None = None) -> None:
        """Push a manifest. If it has a subject, list it among that subject's referrers."""
        if self._write(manifest, tag):
            self._fallback.add([manifest])

    def delete_manifest(self, digest: str) -> None:
        """Delete a manifest, if it is there. Many registries forbid that."""
        scopes = [f"repository:{self.origin.repository}:delete"]
        reply = self._fetch("DELETE", f"manifests/{digest}", scopes)
        if reply.status != 404:
            self._transport.expect(reply, f"delete the manifest {digest}", writing=True)

    def put_referrers(self, manifests: Sequence[Manifest]) -> None:
        """Push manifests that share a subject, updating its referrers index at most once."""
        parts = None
        if manifests and self._lacks_referrers_api:
            parts = in_background(lambda: self._fallback.parts(referrers.subject_of(manifests[0])))
        if unlisted := list(filter(None, in_parallel(self._write_referrer, manifests))):
            self._fallback.add(unlisted, parts.result() if parts else None)

    def _digest_of(self, tag_or_digest: str) -> str | None:
        # Docker Hub counts a GET against the quota of pulls, but not a HEAD.
        reply = self._fetch("HEAD", f"manifests/{tag_or_digest}", self._pull, _ACCEPT)
        if reply.status in (401, 403) and not self._is_pushing:
            # Some registries report a missing repository only to a client with push scope.
            with suppress(DeniedError):
                reply = self._fetch("HEAD", f"manifests/{tag_or_digest}", self._push, _ACCEPT)
        if reply.ok and DIGEST.fullmatch(digest := reply.header("Docker-Content-Digest")):
            return digest
        if reply.status in (403, 412) and tag_or_digest in self._confirmed:
            return self._confirmed[tag_or_digest]
        manifest = None if reply.status == 404 else self._manifest_or_none(tag_or_digest)
        return manifest.digest if manifest else None

    def _referrers(self, subject: str) -> list[Json]:
        def ask() -> Reply:
            reply = self._transport.request("GET", f"referrers/{subject}", self._pull).finished()
            # GHCR lacks the referrers API, and has redirected this request to a 429.
            return reply if reply.redirected and reply.status == 429 else reply.unless_transient()

        # The API is asked again, since a registry that has it may refuse it for one subject.
        tagged = partial(self._fallback.entries, subject)
        listed = in_background(tagged).result if self._lacks_referrers_api else tagged
        reply = retrying(ask, self._progress)
        if reply.ok and reply.header("Content-Type").startswith(OCI_INDEX):
            pages = self._pages(reply, "list the referrers")
            return [entry for page in pages for entry in referrers.entries(Manifest.of(page))]
        self._lacks_referrers_api = True
        return listed()

    def _manifest_in(self, reply: Reply, name: str) -> Manifest:
        """Read the manifest from a reply, and check it against its digest."""
        raw = self._transport.expect(reply, f"read the manifest {name}").body
        if DIGEST.fullmatch(name):
            raw = b"".join(verified([raw], name, f"the manifest from {self.origin}"))
        # The digest of a signed schema 1 manifest leaves the signature out. It is refused later.
        if "prettyjws" not in reply.header("Content-Type") and (claim := _false_claim(reply, raw)):
            raise OutsideError(
                f"the manifest {name} from {self.origin} is corrupt: "
                f"it does not have the digest {claim} that the registry gives for it",
                "Look for a proxy that rewrites manifests, or push the image anew.",
            )
        return Manifest(raw)

    def _download(self, descriptor: Descriptor, progress: Progress) -> Download:
        """Prepare the download of a blob, which reuses a redirect's address for ranges."""
        digest = descriptor.digest

        def get(headers: Mapping[str, str]) -> Reply:
            """Request the blob, from the address of an earlier redirect if that still works."""
            # A redirect's target serves further ranges, until its signature expires.
            if "Range" in headers and (link := self._links.get(digest)):
                with suppress(OutsideError):
                    reply = self._transport.request("GET", link, self._pull, headers)
                    if reply.status == 206:
                        return reply
                    reply.close()
                self._links.pop(digest, None)
            reply = self._transport.request("GET", f"blobs/{digest}", self._pull, headers)
            self._transport.unless_transient(reply)
            if "Range" in headers and not reply.ok and reply.status not in (401, 404, 416):
                # Some proxies refuse any request for a range, with 400, 403 or 501.
                reply.close()
                return get({})
            if reply.redirected and reply.status == 206:
                self._links[digest] = reply.url
            return (
                reply
                if reply.status == 416
                else self._transport.expect(reply, f"read the blob {digest}")
            )

        return Download(get, descriptor.size, f"blob {short(digest)} from {self.origin}", progress)

    def _write(self, manifest: Manifest, tag: str | None = None) -> bool:
        """Push a manifest. True if it has a subject that the registry did not index."""
        name = tag or manifest.digest
        headers = {"Content-Type": manifest.media_type}
        self._early_digests.forget(name)

        def attempt() -> Reply:
            """Put the manifest once. An unknown blob counts as a failure that is worth a retry."""
            reply = self._fetch("PUT", f"manifests/{name}", self._push, headers, manifest.raw)
            # Distribution hides a blob for a moment while another job uploads it again.
            if reply.status == 400 and b"BLOB_UNKNOWN" in reply.body:
                message = f"cannot write the manifest {name} in {self.origin}: {reply.complaint}"
                raise TransientError(message, "Publish again.", attempts=4)
            return reply

        reply = retrying(attempt, self._progress)
        is_artifact = "artifactType" in manifest.fields
        if is_artifact and reply.status in (400, 415) and _REFUSED_TYPE.search(reply.body):
            message = f"cannot write the manifest {name} in {self.origin}: {reply.complaint}"
            raise RefusedTypeError(message, "Let the registry accept that type of artifact.")
        self._transport.expect(reply, f"write the manifest {name}", writing=True)
        if claim := _false_claim(reply, manifest.raw):
            raise OutsideError(
                f"{self.origin} stored the manifest {name} as {claim}, not as {manifest.digest}",
                "Publish to a registry, and through a proxy, that does not rewrite manifests.",
            )
        if reply.header("Docker-Content-Digest"):
            self._confirmed[name] = manifest.digest
        return bool(manifest.fields.get("subject")) and not reply.header("OCI-Subject")

    def _write_referrer(self, manifest: Manifest) -> Manifest | None:
        """Push a referrer, and return what was stored if the registry did not index it."""
        try:
            return manifest if self._write(manifest) else None
        except RefusedTypeError:
            if not is_attestation(manifest):
                raise
        common = with_common_types(manifest)
        return common if self._write(common) else None

    def _may_hold(self, digest: str) -> bool:
        """Whether the repository has a manifest, counting one that a policy hides."""
        try:
            return self.digest_of(digest) is not None
        except HeldBackError:
            return True

    def _manifest_or_none(self, name: str) -> Manifest | None:
        """Fetch a manifest, or return None if the repository lacks it."""
        reply = self._fetch("GET", f"manifests/{name}", self._pull, _ACCEPT)
        if reply.status == 404 or (reply.status in (403, 412) and self._is_missing(name, reply)):
            return None
        return self._manifest_in(reply, name)

    def _is_missing(self, name: str, refusal: Reply) -> bool:
        """Whether a refused manifest is in fact missing.

        Artifactory answers 403 for a missing manifest. The list of tags tells that apart.
        """
        if not DIGEST.fullmatch(name):
            try:
                return name not in self.tags()
            except NotFoundError:
                return True
            except DeniedError:
                pass
        return self._is_pushing and refusal.status == 403

    def _pages(self, reply: Reply, action: str) -> Iterator[Json]:
        """Yield each page of a JSON listing, following its Link headers."""
        seen = set()
        while True:
            yield from_json(
                self._transport.expect(reply, action).body, f"the answer of {self.origin}"
            )
            link = _NEXT_PAGE.search(reply.header("Link"))
            if link is None:
                return
            if link[1] in seen:
                raise OutsideError(
                    f"cannot {action} in {self.origin}: its pages run in a loop",
                    "Check the registry's set-up.",
                )
            seen.add(link[1])
            reply = self._fetch("GET", reply.resolve(link[1]), self._pull)

    def _fetch(
        self,
        method: str,
        target: str,
        scopes: Sequence[str],
        headers: Mapping[str, str] | None = None,
        data: bytes = b"",
    ) -> Reply:
        """Send a request and read its whole reply, retrying transient failures."""
        sized = {**(headers or {}), "Content-Length": str(len(data))} if data else headers
        body = (lambda: [data]) if data else None

        def attempt() -> Reply:
            """Send the request once, and raise if its answer is worth a retry."""
            reply = self._transport.request(method, target, scopes, sized, body).finished()
            return (
                reply.unless_transient()
                if method == "HEAD"
                else self._transport.unless_transient(reply)
            )

        return retrying(attempt, self._progress)


def _false_claim(reply: Reply, manifest: bytes) -> str | None:
    """The digest that a reply gives for a manifest, if it is not the manifest's."""
    claim = re.fullmatch(r"(sha256|sha512):([0-9a-f]+)", reply.header("Docker-Content-Digest"))
    return claim[0] if claim and hashlib.new(claim[1], manifest).hexdigest() != claim[2] else None
