"""Who may sign in, with their roles and passwords. Each change commits with its audit entry."""

import hashlib
import re
import secrets
import sqlite3
import unicodedata
from dataclasses import dataclass, field
from enum import StrEnum

from cell.records.audit import append_audit
from cell.records.database import Database, local_time, storable

MAX_NAME_LENGTH = 64
MIN_PASSWORD_LENGTH, MAX_PASSWORD_LENGTH = 10, 256
SCRYPT_COST = (2**15, 8, 3)
_NAME = re.compile(rf"\w[\w.@-]{{0,{MAX_NAME_LENGTH - 1}}}")
_OTHER_ACTORS = {"daemon", "panel", "plc", "opcua", "keyboard", "anonymous"}


class Role(StrEnum):
    """Each may do all that the ones before it may."""

    OPERATOR = "operator"
    QUALITY = "quality"
    ADMIN = "admin"

    def includes(self, other: "Role") -> bool:
        return list(Role).index(self) >= list(Role).index(other)


class AccountRefused(Exception):
    """Nothing was changed. The message says why."""


@dataclass(frozen=True)
class Account:
    name: str
    role: Role
    password_hash: str | None = field(default=None, repr=False)
    """None for a visitor to the demo."""

    @property
    def revision(self) -> str:
        """Changes with the role and the password, and tells nothing of the latter."""
        return hashlib.sha256(f"{self.role} {self.password_hash}".encode()).hexdigest()[:16]


def plain_name(name: str) -> str:
    """Touch keyboards capitalise and add a space."""
    return unicodedata.normalize("NFKC", storable(name)).strip().lower()


class Accounts:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> list[Account]:
        with self._database.reading() as sql:
            return list(map(_account, sql.execute("SELECT * FROM accounts ORDER BY name")))

    def get(self, name: str) -> Account | None:
        with self._database.reading() as sql:
            rows = sql.execute("SELECT * FROM accounts WHERE name = ?", [plain_name(name)])
            return next(map(_account, rows), None)

    def require(self, name: str) -> Account:
        if account := self.get(name):
            return account
        raise AccountRefused(f"No user is named {name!r}")

    def require_free(self, name: str) -> None:
        name = plain_name(name)
        if not _NAME.fullmatch(name):
            raise AccountRefused(
                f"A name has 1 to {MAX_NAME_LENGTH} letters, digits, dots, dashes, _ or @"
            )
        if name in _OTHER_ACTORS or self.get(name):
            raise AccountRefused(f"The name {name} is taken")

    def add(self, name: str, role: Role, password: str, actor: str) -> None:
        name, hashed = plain_name(name), _checked_hash(name, password)
        with self._database.transaction("add a user") as sql:
            self.require_free(name)
            sql.execute("INSERT INTO accounts VALUES (?, ?, ?)", [name, role, hashed])
            append_audit(sql, local_time(), actor, "user_added", {"user": name, "role": role})

    def set_password(self, name: str, password: str, actor: str) -> None:
        self.change(name, actor, password=password)

    def set_role(self, name: str, role: Role, actor: str) -> None:
        self.change(name, actor, role=role)

    def change(
        self,
        name: str,
        actor: str,
        *,
        role: Role | None = None,
        password: str | None = None,
        revision: str | None = None,
    ) -> None:
        """With the `revision` that the actor saw, it undoes nobody's later change."""
        name = self.require(name).name
        hashed = None if password is None else _checked_hash(name, password)
        with self._database.transaction("change a user") as sql:
            before = self._unchanged(name, revision)
            if hashed:
                sql.execute("UPDATE accounts SET password_hash = ? WHERE name = ?", [hashed, name])
                append_audit(sql, local_time(), actor, "password_changed", {"user": name})
            if role and role != before.role:
                sql.execute("UPDATE accounts SET role = ? WHERE name = ?", [role, name])
                details = {"user": name, "old_role": before.role, "role": role}
                append_audit(sql, local_time(), actor, "role_changed", details)

    def remove(self, name: str, actor: str, revision: str | None = None) -> None:
        with self._database.transaction("remove a user") as sql:
            before = self._unchanged(name, revision)
            sql.execute("DELETE FROM accounts WHERE name = ?", [before.name])
            details = {"user": before.name, "old_role": before.role}
            append_audit(sql, local_time(), actor, "user_removed", details)

    def _unchanged(self, name: str, revision: str | None) -> Account:
        account = self.require(name)
        if revision not in (None, account.revision):
            raise AccountRefused(
                f"Someone has changed the role or password of {account.name} meanwhile. "
                f"The role is now {account.role}"
            )
        return account


def _account(row: sqlite3.Row) -> Account:
    return Account(row["name"], Role(row["role"]), row["password_hash"])


def _checked_hash(name: str, password: str) -> str:
    if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH:
        raise AccountRefused(
            f"A password has {MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH} characters"
        )
    if plain_name(password) == plain_name(name):
        raise AccountRefused("The password must differ from the name")
    return hash_password(password)


def hash_password(password: str) -> str:
    """Salted scrypt. The hash states its own cost, so that the cost may be raised."""
    return _hashed(password, secrets.token_hex(16), *SCRYPT_COST)


def password_matches(password: str, stored: str | None) -> bool:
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
