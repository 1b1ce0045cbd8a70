"""Reading files as people really save them, and writing them without losing anything."""

import contextlib
import gzip
import io
import os
import stat
import zlib
from collections.abc import Iterable
from pathlib import Path

from rooftop.common.errors import Failure, UsageError
from rooftop.common.text import size

READ_ERRORS = (OSError, EOFError, zlib.error)
_GZIP_MAGIC = b"\x1f\x8b"
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be", "cp1252")
_SAMPLED_BYTES = 200_000


def open_binary(path: Path) -> io.BufferedReader | gzip.GzipFile:
    """The file's bytes, unpacked if it is gzip under any name."""
    try:
        file = path.open("rb")
        if not file.peek(2).startswith(_GZIP_MAGIC):
            return file
        file.close()
        return gzip.GzipFile(path)
    except OSError as error:
        raise Failure(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from None


def as_text(file: io.BufferedReader | gzip.GzipFile | io.BytesIO) -> io.TextIOWrapper:
    """Reads UTF-8, 16 or 32 or Windows-1252, with any line ending."""
    import chardet  # most commands read no file of the user's

    sample = b""
    with contextlib.suppress(*READ_ERRORS):  # A gzip file that is cut short still gives its start.
        while len(sample) < _SAMPLED_BYTES and (more := file.read1(_SAMPLED_BYTES)):
            sample += more
    # Runs of zeros are no text: a crash or a log's rotation left them.
    sample = sample.replace(bytes(4), b"")
    found = chardet.detect(sample, include_encodings=("ascii", *_ENCODINGS), no_match_encoding="utf-8")["encoding"]
    file.seek(0)
    # A file that begins in ASCII can go on in UTF-8, as a recording does.
    return io.TextIOWrapper(file, found if found and found != "ascii" else "utf-8", errors="replace")


def read_text(path: Path, limit: int) -> str:
    with open_binary(path) as file:
        try:
            data = file.read(limit + 1)
        except READ_ERRORS as error:
            raise Failure(f"Cannot read {path}: {error}. Copy it again.") from None
    if len(data) > limit:
        raise Failure(f"{path} is larger than {size(limit)}, the limit for such a file. Check the path.")
    text = as_text(io.BytesIO(data)).read()
    return text.lstrip("\ufeff").rstrip("\x1a")  # a doubled byte-order mark, and DOS's end-of-file mark


def require_writable(path: Path, overwrite: bool) -> None:
    """Asked before the work, so that a bad path never costs the result."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        folder = os.path.dirname(os.path.realpath(path))  # a dangling link is written through
        if not os.access(folder, os.W_OK):
            raise UsageError(f"Cannot write {path}: its folder is missing or read-only. Choose another path.") from None
        return
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None
    if stat.S_ISDIR(mode):
        raise UsageError(f"{path} is a folder. Give a file name.")
    if stat.S_ISREG(mode) and not overwrite:
        raise UsageError(f"{path} exists. Choose another name, or add --force to replace it.")
    if not os.access(path, os.W_OK):
        raise UsageError(f"Cannot write {path}: it is read-only. Choose another path.")


def require_distinct(paths: Iterable[Path | None]) -> None:
    """No two may name the same file, through links either. Devices such as /dev/null may be shared."""
    seen: dict[object, Path] = {}
    for path in filter(None, paths):
        identity: object
        try:
            status = path.stat()
        except OSError:
            identity = os.path.realpath(path)
        else:
            if not stat.S_ISREG(status.st_mode):
                continue
            identity = status.st_dev, status.st_ino
        if identity in seen:
            earlier = seen[identity]
            clash = f"{path} is given twice" if earlier == path else f"{earlier} and {path} are the same file"
            raise UsageError(f"{clash}, so one use would overwrite the other. Give each a name of its own.")
        seen[identity] = path


def write_whole(path: Path, data: bytes) -> None:
    """Readers see the old file or the new one, never a part. A link to it stays a link."""
    try:
        target = Path(os.path.realpath(path))
        if path.exists() and not (path.is_file() and os.access(target.parent, os.W_OK)):
            path.write_bytes(data)  # a device, a pipe or a file in a read-only folder cannot be replaced
        else:
            _replace(target, data)
    except OSError as error:
        raise Failure(f"Cannot write {path}: {error.strerror}. Free some space or choose another path.") from None


def _replace(target: Path, data: bytes) -> None:
    old = target.stat() if target.exists() else None
    draft = target.with_name(f".rooftop-{os.urandom(6).hex()}")
    # Until it has the old file's mode, nobody else may open it.
    fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666)
    try:
        with open(fd, "wb") as file:
            if old:
                _copy_permissions(old, fd)
            file.write(data)
            file.flush()
            os.fsync(fd)  # or a host that dies could leave an empty file in the old one's place
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _copy_permissions(old: os.stat_result, fd: int) -> None:
    """As far as allowed: only root may give a file away, and some file systems have no owners or modes."""
    with contextlib.suppress(OSError):
        os.fchown(fd, -1, old.st_gid)
    with contextlib.suppress(OSError):
        os.fchown(fd, old.st_uid, -1)
    with contextlib.suppress(OSError):
        os.fchmod(fd, stat.S_IMODE(old.st_mode))
