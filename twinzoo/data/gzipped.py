"""Opening a file that may be gzipped."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from isal import igzip, isal_zlib

from twinzoo.data.contents import reading

GZIP_MAGIC = b"\x1f\x8b"
INFLATE_FAILURES: tuple[Any, ...] = (isal_zlib.error,)


@contextmanager
def open_unpacked(path: Path, form: str, *failures: type[BaseException]) -> Iterator[IO[bytes]]:
    """The file's bytes, inflated by ISA-L, which is several times as fast as zlib."""
    with reading(path, form, *INFLATE_FAILURES, *failures), path.open("rb") as file:
        # Browsers unpack downloads and keep the name, so the suffix is no guide.
        yield igzip.open(file) if file.peek(2).startswith(GZIP_MAGIC) else file
