"""Compression of bodies and blobs on their way to the database. Digests are of the plain bytes."""

from functools import cached_property
from importlib.resources import files
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import zstandard

_MARK = b"\xc1Sg2"
"""Neither msgpack nor UTF-8 has the first byte, so nothing that format 1 stored begins like this."""
_SHORT = 32
_LEVEL = 3


class Packing:
    """For one thread at a time. A listing reads no body, so it never loads the library."""

    def pack(self, data: bytes) -> bytes:
        marked = data.startswith(_MARK)
        if len(data) < _SHORT and not marked:
            return data
        packed = _MARK + self._compressor.compress(data)
        return packed if marked or len(packed) < len(data) else data

    def unpack(self, stored: bytes) -> bytes:
        """What is damaged comes back as it is, and its digest tells."""
        if type(stored) is not bytes:
            return str(stored).encode()  # SQLite keeps whatever another program puts there.
        if stored[:4] != _MARK:
            return stored
        try:
            return self._decompressor.decompress(stored[4:])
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
    """A short body has no past of its own to repeat, so each starts from these. They can never change."""
    import zstandard

    data = files("eventstore").joinpath("phrases.bin").read_bytes()
    return zstandard.ZstdCompressionDict(data, zstandard.DICT_TYPE_RAWCONTENT)
