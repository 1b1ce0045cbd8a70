"""Writing the stream to a file or a pipe, on a thread of its own so that a slow one holds nothing up."""

import contextlib
import os
import threading
import zlib
from collections import deque
from collections.abc import Callable
from pathlib import Path

from rooftop import events as ev
from rooftop.common.errors import Failure
from rooftop.common.files import require_writable
from rooftop.common.text import size

FLUSH_SECONDS = 0.25
_MOST_WAITING = 200_000  # events
_MOST_HELD = 500_000_000  # bytes, while an old file waits for work to begin
_GZIP_FORMAT = 31  # zlib's wbits

OnError = Callable[[OSError], None]


class Recorder:
    """A sink that writes to `fd`, which it does not close."""

    def __init__(self, fd: int, compress: bool, on_error: OnError) -> None:
        self._fd, self._on_error = fd, on_error
        self._compressor = zlib.compressobj(wbits=_GZIP_FORMAT) if compress else None
        self._waiting: deque[ev.Event] = deque()
        self._closing = threading.Event()
        self.error: OSError | None = None
        self._written = 0  # bytes
        self._thread = threading.Thread(target=self._write_until_closed, daemon=True, name="recorder")
        self._thread.start()

    def __call__(self, event: ev.Event) -> None:
        if self.error:
            return
        self._waiting.append(event)
        if len(self._waiting) > _MOST_WAITING:
            self._fail(BlockingIOError(0, "writes to it have stalled"))

    def drain(self, give_up: threading.Event) -> None:
        """Waits for a slow reader, for as long as it takes."""
        self._closing.set()
        while self._thread.is_alive() and not give_up.is_set():
            self._thread.join(0.2)

    def close(self) -> None:
        self._closing.set()
        self._thread.join(2)
        if self._thread.is_alive():
            self._fail(BlockingIOError(0, "the last events could not be written"))

    def _fail(self, error: OSError) -> None:
        if not self.error:
            self.error = error
            self._on_error(error)

    def _write_until_closed(self) -> None:
        try:
            while not self._closing.wait(FLUSH_SECONDS) and not self.error:
                self._flush(last=False)
            self._flush(last=True)
        except OSError as error:
            self._fail(error)

    def _flush(self, last: bool) -> None:
        data = b"".join(ev.encode(self._waiting.popleft()) for _ in range(len(self._waiting)))
        if self._compressor and (data or last):
            mode = zlib.Z_FINISH if last else zlib.Z_SYNC_FLUSH  # so that a killed recording still unpacks
            data = self._compressor.compress(data) + self._compressor.flush(mode)
        self._write(data)

    def _write(self, data: bytes) -> None:
        while data:
            count = os.write(self._fd, data)
            self._written += count
            data = data[count:]


class FileRecorder(Recorder):
    """--record. A file that exists is replaced only once work begins, so that a refusal costs nothing.

    Until then the events are held in memory. Work begins when a worker is ready or a check starts, or, for a
    command that is `watching`, with the first reading.
    """

    def __init__(self, path: Path, overwrite: bool, watching: bool, on_error: OnError) -> None:
        require_writable(path, overwrite)
        self._path, self._watching = path, watching
        self._work_began = self._run_requested = self._has_readings = self._has_events = False
        self._created, self._replaces = not path.exists(), path.is_file()
        self._held = bytearray()
        try:
            if self._created:
                fd = os.open(os.path.realpath(path), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
            else:  # written in place, which keeps its mode, owner and links
                fd = os.open(path, os.O_WRONLY)
        except OSError as error:
            raise Failure(f"Cannot record to {path}: {error.strerror}. Choose another path.") from None
        super().__init__(fd, path.suffix == ".gz", on_error)

    @property
    def kept_old_file(self) -> bool:
        return self._replaces and not self._written

    def what_is_on_disk(self) -> str:
        """Returns the sentence for a recording that has failed."""
        if self.kept_old_file:
            return "Nothing was recorded, and the old file is as it was."
        if not self._written:
            return "Nothing was recorded."
        replaced = ", in place of the old file" if self._replaces else ""
        return f"Only the first {size(self._written)} were written{replaced}."

    def __call__(self, event: ev.Event) -> None:
        self._has_events = True
        if isinstance(event, ev.Sample):
            self._has_readings = True
            self._work_began |= self._watching
        elif isinstance(event, ev.RunStarted):
            self._run_requested = True
        elif isinstance(event, ev.Ready | ev.CheckBegan | ev.JobStarted):
            self._work_began = True
        super().__call__(event)

    def succeed(self) -> None:
        """The command ended well. If it asked for no run, then watching was its work."""
        if self._has_readings and not self._run_requested:
            self._work_began = True

    def close(self) -> None:
        super().close()
        if self._thread.is_alive():  # stuck in a write
            return
        try:
            os.close(self._fd)
        except OSError as error:  # a network's file system may tell of a full disk only now
            self._fail(error)
        if self._created and not (self._has_events and self._written):  # or the corrected command would need --force
            with contextlib.suppress(OSError):
                self._path.resolve().unlink()

    def _write(self, data: bytes) -> None:
        if not self.kept_old_file:
            super()._write(data)
            return
        self._held += data
        if len(self._held) > _MOST_HELD:
            raise OSError(0, f"{size(_MOST_HELD)} of events came before any work began")
        if self._work_began:
            self._replace_old_file()

    def _replace_old_file(self) -> None:
        """The old file is cut only after the write, so that it survives a disk that takes nothing."""
        try:
            super()._write(bytes(self._held))
        finally:
            self._held.clear()
            if self._written:
                os.ftruncate(self._fd, self._written)
