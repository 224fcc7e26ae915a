"""Answer the kernel's FUSE requests for a read-only tree, as fuse(4) describes them.

libfuse's main loop would change this process's working folder and take over SIGTERM, and a tree
that never changes needs only nine kinds of request.
"""

import errno
import os
import stat
import struct
import threading
import time
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from queue import SimpleQueue

from topstitch.errors import OutsideError
from topstitch.oci.parallel import in_background
from topstitch.runners.streamed.tree import FileTree, Node

_REQUEST = struct.Struct("=IIQQ16x")  # Length, opcode, request ID, node.
_REPLY = struct.Struct("=IiQ")  # Length, error, request ID.
_ATTRIBUTES = struct.Struct("=6Q12x4I4xI4x")
_RANGE = struct.Struct("=8xQI")
_LOOKUP, _GETATTR, _READLINK, _READ, _STATFS = 1, 3, 5, 15, 17
_GETXATTR, _LISTXATTR, _INIT, _IOCTL, _READDIRPLUS = 22, 23, 26, 39, 44
_UNANSWERED = (2, 36, 42)  # FORGET, INTERRUPT and BATCH_FORGET.
_VERSION = (7, 31)
# ASYNC_READ, DO_READDIRPLUS, PARALLEL_DIROPS and CACHE_SYMLINKS.
_FEATURES = 1 << 0 | 1 << 13 | 1 << 18 | 1 << 23
# The seconds for which the kernel may keep an answer.
_FOREVER = 1 << 30
_PAGE = 4096
_LARGEST_REQUEST = 16 << 10
# Around a page that a program touches. The kernel's usual 128 KiB doubles a library's working set.
_READ_AROUND = 16 << 10
_READS_AHEAD = 8
_FETCHING_THREADS = 16

# Gives a reply's body, an errno, or None for a read whose content must be fetched.
_Handler = Callable[[Node, bytes], bytes | int | None]


class FuseServer:
    """Serves a FileTree on a FUSE connection until it is unmounted, and then closes that.

    One thread answers all that is at hand, since several would spend their time handing Python's
    lock to each other. Reads that may wait for the network go to other threads.
    """

    def __init__(self, connection: int, tree: FileTree, *, reads_ahead: bool):
        """Without `reads_ahead`, the kernel asks for no more pages than a program needs."""
        # The errors for which requests were answered with EIO.
        self.failures: list[Exception] = []
        self._connection, self._tree = connection, tree
        self._lock = threading.Lock()
        self._reading: set[int] = set()
        self._waited, self._waiting_since = 0.0, 0.0
        self._reads_ahead = reads_ahead
        # Reads, as their request ID, node and body. None ends a thread.
        self._to_fetch = SimpleQueue[tuple[int, int, bytes] | None]()
        # The kernel is told that the others, such as OPEN, do not exist, and then stops asking.
        self._answers: dict[int, _Handler] = {
            _LOOKUP: lambda folder, body: _entry(tree.child(folder, body.rstrip(b"\0"))),
            _GETATTR: lambda node, _: struct.pack("=Q8x", _FOREVER) + _attributes(node),
            _READLINK: lambda node, _: node.row.link,
            _READ: lambda node, body: tree.read_again(node, *_RANGE.unpack_from(body)),
            _STATFS: lambda *_: struct.pack("=40x3I28x", _PAGE, 255, _PAGE),
            _GETXATTR: _xattr,
            _LISTXATTR: _xattr_names,
            _READDIRPLUS: self._list,
            _IOCTL: lambda *_: errno.ENOTTY,
        }
        if not tree.has_xattrs:
            # The overlay would ask about each file that a program opens.
            del self._answers[_GETXATTR]
        in_background(self._serve)

    def waited(self) -> float:
        """The seconds so far in which some program was waiting for a file's content."""
        with self._lock:
            return self._waited + (time.monotonic() - self._waiting_since if self._reading else 0)

    def abandon_reads(self) -> None:
        """Fail the pending reads with EIO. Not even SIGKILL ends a process that waits for one."""
        with self._lock:
            if self._reading:
                self.failures.append(OutsideError("a read did not end"))
            for request in self._reading:
                self._reply(request, errno.EIO)

    def _serve(self) -> None:
        """Answer the kernel's FUSE requests until the connection ends."""
        fetching = [in_background(self._fetch) for _ in range(_FETCHING_THREADS)]
        while message := self._receive():
            _, opcode, request, number = _REQUEST.unpack_from(message)
            body = message[_REQUEST.size :]
            if opcode == _INIT:
                self._reply(request, _init(body, self._reads_ahead))
            elif opcode in _UNANSWERED:
                continue
            elif (answer := self._answer(self._answers.get(opcode), number, body)) is not None:
                self._reply(request, answer)
            else:
                self._begin_read(request)
                self._to_fetch.put((request, number, body))
        for _ in fetching:
            self._to_fetch.put(None)
        wait(fetching)
        os.close(self._connection)

    def _fetch(self) -> None:
        """Answer the reads whose content is not at hand, until the connection ends."""
        for request, number, body in iter(self._to_fetch.get, None):
            self._reply(request, self._answer(self._read, number, body) or b"")
            self._end_read(request)

    def _read(self, node: Node, body: bytes) -> bytes:
        return self._tree.read(node, *_RANGE.unpack_from(body))

    def _receive(self) -> bytes | None:
        """Read the kernel's next request, or return None once the mount is gone."""
        try:
            return os.read(self._connection, _LARGEST_REQUEST)
        except OSError:  # It was unmounted.
            return None

    def _reply(self, request: int, answer: bytes | int) -> None:
        """Send the answer to a request: its bytes, or an errno."""
        error, body = (answer, b"") if isinstance(answer, int) else (0, answer)
        header = _REPLY.pack(_REPLY.size + len(body), -error, request)
        with suppress(OSError):  # Nobody waits for it any more.
            os.writev(self._connection, [header, body])

    def _answer(self, handle: _Handler | None, number: int, body: bytes) -> bytes | int | None:
        """Handle one request, and turn a failure into an errno."""
        if handle is None:
            return errno.ENOSYS
        try:
            return handle(self._tree.nodes[number], body)
        except Exception as error:
            self.failures.append(error)
            return errno.EIO

    def _begin_read(self, request: int) -> None:
        """Note that a read is in progress, and start timing the wait if it is the only one."""
        with self._lock:
            if not self._reading:
                self._waiting_since = time.monotonic()
            self._reading.add(request)

    def _end_read(self, request: int) -> None:
        """Note that a read has ended, and add to the time waited if it was the last one."""
        with self._lock:
            self._reading.remove(request)
            if not self._reading:
                self._waited += time.monotonic() - self._waiting_since

    def _list(self, folder: Node, body: bytes) -> bytes:
        """Answer READDIRPLUS with as many of a folder's entries as fit, from the given offset.

        Each comes with its attributes, which spares a LOOKUP for each file that is then opened.
        """
        offset, size = _RANGE.unpack_from(body)
        entries, reply = self._tree.entries(folder), bytearray()
        for position in range(offset, len(entries)):
            name, node = entries[position]
            kind = stat.S_IFMT(node.mode) >> 12
            place = struct.pack("=2Q2I", node.number, position + 1, len(name), kind)
            entry = _entry(node) + place + name + bytes(-len(name) % 8)
            if len(reply) + len(entry) > size:
                break
            reply += entry
        return bytes(reply)


def _init(body: bytes, reads_ahead: bool) -> bytes:
    """The reply to the kernel's INIT request: the protocol version, features and limits."""
    (offered,) = struct.unpack_from("=12xI", body)
    read_ahead = _READ_AROUND if reads_ahead else _PAGE
    limits = (_READS_AHEAD, _READS_AHEAD, _PAGE)
    return struct.pack("=4I2HI40x", *_VERSION, read_ahead, offered & _FEATURES, *limits)


def _entry(node: Node | None) -> bytes:
    """Pack a node, or that a name is absent, as a `fuse_entry_out` structure."""
    # Node 0 means that the name does not exist, and lets the kernel cache that.
    entry = struct.pack("=Q8x2Q8x", node.number if node else 0, _FOREVER, _FOREVER)
    return entry + (_attributes(node) if node else bytes(_ATTRIBUTES.size))


def _attributes(node: Node) -> bytes:
    """Pack a node's metadata as a `fuse_attr` structure."""
    row, size = node.row, node.size
    times, owner = [row.mtime] * 3, (row.uid & 0xFFFFFFFF, row.gid & 0xFFFFFFFF)
    blocks = -(-size // 512)
    return _ATTRIBUTES.pack(node.number, size, blocks, *times, node.mode, node.links, *owner, _PAGE)


def _xattr(node: Node, body: bytes) -> bytes | int:
    """Answer GETXATTR with one extended attribute's value, or ENODATA."""
    value = node.xattrs.get(body[8:].rstrip(b"\0"))
    return errno.ENODATA if value is None else _sized(value, body)


def _xattr_names(node: Node, body: bytes) -> bytes | int:
    """Answer LISTXATTR with the names of a node's extended attributes."""
    return _sized(b"".join(name + b"\0" for name in node.xattrs), body)


def _sized(value: bytes, body: bytes) -> bytes | int:
    """The reply to an xattr request: the value, its size if the buffer is 0, or ERANGE."""
    (room,) = struct.unpack_from("=I", body)
    if not room:
        return struct.pack("=I4x", len(value))
    return value if len(value) <= room else errno.ERANGE
