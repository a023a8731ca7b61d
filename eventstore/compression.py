"""`Compressor` compresses event bodies and blobs with zstd before they are stored.

Digests are always computed from the uncompressed bytes.
"""

from functools import cached_property
from importlib.resources import files
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import zstandard

_MARK = b"\xc1Sg2"
"""Marks compressed data. Its first byte is invalid in msgpack and UTF-8, so no format 1 data has it."""
_SHORT = 32
_LEVEL = 3


class Compressor:
    """Is not thread-safe. It imports zstd on first use, so a listing never pays for that."""

    def compress(self, data: bytes) -> bytes:
        marked = data.startswith(_MARK)
        if len(data) < _SHORT and not marked:
            return data
        packed = _MARK + self._compressor.compress(data)
        return packed if marked or len(packed) < len(data) else data

    def decompress(self, stored: bytes) -> bytes:
        """Returns damaged data unchanged, so that the digest check reports it."""
        if type(stored) is not bytes:
            return str(stored).encode()  # SQLite keeps whatever another program puts there.
        if stored[:4] != _MARK:
            return stored
        decompressor = self._decompressor  # This sets `_failure`, unless Ctrl-C interrupts its import.
        try:
            return decompressor.decompress(stored[4:])
        except (self._failure, MemoryError, OverflowError):
            return stored

    @cached_property
    def _compressor(self) -> "zstandard.ZstdCompressor":
        import zstandard

        parameters = zstandard.ZstdCompressionParameters(
            format=zstandard.FORMAT_ZSTD1_MAGICLESS, compression_level=_LEVEL, write_dict_id=False
        )
        return zstandard.ZstdCompressor(dict_data=_phrases(), compression_params=parameters)

    @cached_property
    def _decompressor(self) -> "zstandard.ZstdDecompressor":
        import zstandard

        self._failure = zstandard.ZstdError
        return zstandard.ZstdDecompressor(_phrases(), format=zstandard.FORMAT_ZSTD1_MAGICLESS)


def _phrases() -> "zstandard.ZstdCompressionDict":
    """Loads the dictionary that makes short bodies compress well. Its content must never change."""
    import zstandard

    data = files("eventstore").joinpath("phrases.bin").read_bytes()
    return zstandard.ZstdCompressionDict(data, zstandard.DICT_TYPE_RAWCONTENT)
