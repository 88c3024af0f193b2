"""Salted scrypt hashes, which carry their own cost so that it may be raised."""

import hashlib
import secrets
import unicodedata

MIN_LENGTH, MAX_LENGTH = 10, 256
_COST = (2**15, 8, 3)


def hash_password(password: str) -> str:
    return _hashed(password, secrets.token_hex(16), *_COST)


def matches(password: str, stored: str | None) -> bool:
    """Takes as long without a hash, so that its time does not tell which names exist."""
    if stored is None:
        hash_password(password)
        return False
    _, n, r, p, salt, _ = stored.split("$")
    return secrets.compare_digest(_hashed(password, salt, int(n), int(r), int(p)), stored)


def _hashed(password: str, salt: str, n: int, r: int, p: int) -> str:
    # Keyboards differ in how they compose an accented letter.
    typed = unicodedata.normalize("NFKC", password).encode(errors="surrogatepass")
    key = hashlib.scrypt(typed, salt=salt.encode(), n=n, r=r, p=p, maxmem=2**28, dklen=32)
    return f"scrypt${n}${r}${p}${salt}${key.hex()}"
