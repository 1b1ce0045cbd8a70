"""Keeping a window's trace."""

import gzip
from pathlib import Path

from rooftop.common.errors import Failure
from rooftop.common.files import write_whole


def save_trace(window: Path, path: Path) -> None:
    """Packed, if the name ends in .gz."""
    try:
        data = window.read_bytes()
    except OSError:
        raise Failure(f"{path} was not written, since no steps have been recorded yet.") from None
    write_whole(path, gzip.compress(data, compresslevel=3) if path.suffix == ".gz" else data)
