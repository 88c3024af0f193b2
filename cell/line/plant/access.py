"""The certificates and password for the broker."""

import ssl
from dataclasses import dataclass, field
from pathlib import Path

from cell.configuration.documents import MAX_FILE_BYTES
from cell.configuration.line import MqttSettings
from cell.configuration.problems import Key
from cell.line.files import SettingError

_CREDENTIALS = ("mqtt", "credentials_file")
_MAX_FIELD_BYTES = 65_535


@dataclass(frozen=True)
class BrokerAccess:
    """The certificates and password for the broker."""

    tls: ssl.SSLContext | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)


class _SelfClosingSocket(ssl.SSLSocket):
    """paho forgets its socket when the handshake fails, which it may on every retry."""

    def do_handshake(self, block: bool = False) -> None:
        try:
            super().do_handshake(block)
        except OSError:
            self.close()
            raise


def load_access(settings: MqttSettings) -> BrokerAccess:
    """Raises SettingError, whose message never quotes the credentials."""
    tls = _tls_context(settings) if settings.tls else None
    if settings.credentials_file is None:
        return BrokerAccess(tls)
    return BrokerAccess(tls, *_credentials(settings.credentials_file))


def _credentials(path: Path) -> tuple[str, str]:
    lines = [line for line in _read_text(path, _CREDENTIALS).split("\n") if line.strip()]
    if len(lines) != 2 or any(len(line.encode()) > _MAX_FIELD_BYTES for line in lines):
        raise SettingError(
            _CREDENTIALS, f"{path} needs two lines: the user name, then the password"
        )
    return lines[0].strip(), lines[1]


def _tls_context(settings: MqttSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
    except OSError as error:
        problem = f"cannot load {settings.ca_file} ({error.strerror}). Name a PEM certificate"
        raise SettingError(("mqtt", "ca_file"), problem) from None
    try:
        if settings.certificate_file:
            # With no password at all, OpenSSL would prompt for one and hang the start.
            context.load_cert_chain(settings.certificate_file, settings.key_file, password="")
    except OSError as error:
        raise SettingError(
            ("mqtt", "certificate_file"),
            f"cannot load {settings.certificate_file} and its key ({error.strerror}). "
            "Name a PEM certificate and its unencrypted key",
        ) from None
    context.sslsocket_class = _SelfClosingSocket
    return context


def _read_text(path: Path, key: Key) -> str:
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
