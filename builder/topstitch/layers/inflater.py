"""Inflate gzip through zlib-ng's C interface, which can stop and resume at a deflate block.

No Python binding can do that.
"""

import ctypes
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint32, c_ulong, c_void_p
from functools import cache
from typing import Any

from topstitch.oci.compression import CHUNK

WINDOW = 32 << 10
_GZIP, _RAW = 31, -15
_GZIP_TRAILER = 8
_NO_FLUSH, _BLOCK = 0, 5
_OK, _STREAM_END, _NO_PROGRESS = 0, 1, -5
# In `data_type`: at the end of a block, in the last block, and the number of bits left over.
_AT_BOUNDARY, _LAST_BLOCK, _BITS = 128, 64, 63


class InflateError(ValueError):
    """The bytes are not gzip."""


class _Stream(ctypes.Structure):
    """The `z_stream` structure of zlib-ng."""

    _fields_ = [
        ("next_in", c_void_p),
        ("avail_in", c_uint32),
        ("total_in", c_size_t),
        ("next_out", c_void_p),
        ("avail_out", c_uint32),
        ("total_out", c_size_t),
        ("msg", c_char_p),
        ("state", c_void_p),
        ("zalloc", c_void_p),
        ("zfree", c_void_p),
        ("opaque", c_void_p),
        ("data_type", c_int),
        ("adler", c_uint32),
        ("reserved", c_ulong),
    ]


@cache
def _library() -> Any:
    """Load zlib-ng's shared library through ctypes."""
    from zlib_ng import zlib_ng

    return ctypes.CDLL(zlib_ng.__file__)


def is_available() -> bool:
    """Whether zlib-ng exports its C functions. Some builds, such as those for Windows, do not."""
    return hasattr(_library(), "zng_inflateInit2")


class Inflater:
    """Inflates gzip members, one after another."""

    def __init__(self) -> None:
        self._zlib, self._stream = _library(), _Stream()
        self._pointer = POINTER(_Stream)(self._stream)
        self._check(self._zlib.zng_inflateInit2(self._pointer, _GZIP))
        self._output = ctypes.create_string_buffer(CHUNK)
        self._input, self._to_skip, self._is_raw = b"", 0, False
        self._is_full = False
        self.position = 0  # The offset in the bytes that were last fed.
        self.is_between_members = False

    def __del__(self) -> None:
        self._zlib.zng_inflateEnd(self._pointer)

    def resume(self, bits: int, value: int, window: bytes) -> None:
        """Start inflating at the first bit of a deflate block, instead of at a gzip header."""
        self._is_raw = True
        self._check(self._zlib.zng_inflateReset2(self._pointer, _RAW))
        self._check(self._zlib.zng_inflatePrime(self._pointer, bits, value))
        self._check(self._zlib.zng_inflateSetDictionary(self._pointer, window, len(window)))

    def feed(self, data: bytes) -> None:
        """Set the next compressed bytes to inflate."""
        self._input, self.position = data, 0

    @property
    def needs_input(self) -> bool:
        """Whether all fed bytes are used up, and no more output is waiting."""
        return self.position == len(self._input) and not self._is_full

    def inflate(self, *, stop_at_block: bool = False) -> bytes:
        """Inflate and return at most one chunk of the input that was fed."""
        self._is_full = False
        if self.is_between_members and not self._start_member():
            return b""
        stream = self._stream
        stream.next_in = (ctypes.cast(c_char_p(self._input), c_void_p).value or 0) + self.position
        stream.avail_in = len(self._input) - self.position
        stream.next_out, stream.avail_out = ctypes.addressof(self._output), CHUNK
        code = self._zlib.zng_inflate(self._pointer, _BLOCK if stop_at_block else _NO_FLUSH)
        self.position = len(self._input) - stream.avail_in
        if code == _STREAM_END:
            self.is_between_members = True
            self._to_skip = _GZIP_TRAILER if self._is_raw else 0
        elif code != _NO_PROGRESS:
            self._check(code)
            self._is_full = not stream.avail_out
        return ctypes.string_at(self._output, CHUNK - stream.avail_out)

    def boundary(self) -> tuple[int, int, bytes] | None:
        """The arguments that `resume` needs to start here, or None if no block starts here."""
        state = self._stream.data_type
        bits = state & _BITS
        if self.is_between_members or state & (_AT_BOUNDARY | _LAST_BLOCK) != _AT_BOUNDARY:
            return None
        if bits > 7 or not self.position:
            return None
        window, size = ctypes.create_string_buffer(WINDOW), c_uint32()
        self._check(self._zlib.zng_inflateGetDictionary(self._pointer, window, ctypes.byref(size)))
        return bits, self._input[self.position - 1] >> (8 - bits), window.raw[: size.value]

    def _start_member(self) -> bool:
        """Skip the last gzip member's trailer and padding. True if another member starts here."""
        skipped = min(self._to_skip, len(self._input) - self.position)
        self._to_skip -= skipped
        self.position += skipped
        if self._input[self.position : self.position + 1] == b"\0":
            # Padding, which gzip accepts.
            self.position = len(self._input) - len(self._input[self.position :].lstrip(b"\0"))
        if self.position == len(self._input):
            return False
        self._check(self._zlib.zng_inflateReset2(self._pointer, _GZIP))
        self.is_between_members = self._is_raw = False
        return True

    def _check(self, code: int) -> None:
        """Raise InflateError with zlib's message unless its return code is OK."""
        if code != _OK:
            raise InflateError((self._stream.msg or b"zlib error %d" % code).decode())
