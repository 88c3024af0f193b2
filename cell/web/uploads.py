"""Files that arrive in pieces, since no one request may be large. Nothing here reads them."""

import secrets
import shutil
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cell.daemon.configuration import RequestError
from cell.records.errors import storage_errors
from cell.records.layout import JOBS

_ABANDONED_S = 3600


@dataclass
class _Upload:
    owner: str
    size_bytes: int
    touched_s: float
    received_bytes: int = 0


class Uploads:
    """Blocking, and safe from any thread. Each person has one at a time. A restart drops all."""

    def __init__(self, data_dir: Path) -> None:
        self._folder = data_dir / JOBS / "uploads"
        self._uploads: dict[str, _Upload] = {}
        self._turn = threading.Lock()
        shutil.rmtree(self._folder, ignore_errors=True)

    def begin(self, owner: str, size_bytes: int) -> str:
        token, now_s = secrets.token_hex(16), time.monotonic()
        with self._turn, storage_errors("take an upload"):
            for other, upload in list(self._uploads.items()):
                if upload.owner == owner or now_s - upload.touched_s > _ABANDONED_S:
                    del self._uploads[other]
                    with suppress(FileNotFoundError):
                        (self._folder / other).unlink()
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / token).touch()
            self._uploads[token] = _Upload(owner, size_bytes, now_s)
        return token

    def write(self, token: str, owner: str, offset: int, piece: bytes) -> None:
        """A piece may be sent again, but none may be skipped."""
        with self._turn, storage_errors("take an upload"):
            upload = self._find(token, owner)
            if offset > upload.received_bytes or offset + len(piece) > upload.size_bytes:
                raise RequestError("That piece does not follow the last, or is past the file's end")
            with (self._folder / token).open("r+b") as file:
                file.seek(offset)
                file.write(piece)
            upload.received_bytes = max(upload.received_bytes, offset + len(piece))
            upload.touched_s = time.monotonic()

    def finish(self, token: str, owner: str) -> Path:
        """The file, which no request can change any more. The caller removes it."""
        with self._turn:
            upload = self._find(token, owner)
            if upload.received_bytes < upload.size_bytes:
                raise RequestError(
                    f"Only {upload.received_bytes:,} of {upload.size_bytes:,} bytes have arrived"
                )
            del self._uploads[token]
        return self._folder / token

    def _find(self, token: str, owner: str) -> _Upload:
        upload = self._uploads.get(token)
        if upload is None or upload.owner != owner:
            raise RequestError("That upload has lapsed. Choose the file again")
        return upload
