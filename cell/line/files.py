"""Small files that the line's settings name."""

from pathlib import Path

from cell.configuration.documents import MAX_FILE_BYTES
from cell.configuration.problems import Key


class SettingError(Exception):
    """What the setting at `key` names cannot be used."""

    def __init__(self, key: Key, message: str) -> None:
        super().__init__(message)
        self.key = key


def read_text(path: Path, key: Key) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise SettingError(key, f"cannot read {path} ({error.strerror}). Check the path") from None
    except UnicodeDecodeError:
        raise SettingError(key, f"{path} is not UTF-8 text. Save it as UTF-8") from None
    if len(text) > MAX_FILE_BYTES:
        raise SettingError(key, f"{path} is larger than the limit, {MAX_FILE_BYTES} characters")
    return text
