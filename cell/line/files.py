"""The error for a file or name in the line's settings."""

from cell.configuration.problems import Key


class SettingError(Exception):
    """What the setting at `key` names cannot be used."""

    def __init__(self, key: Key, message: str) -> None:
        super().__init__(message)
        self.key = key
