"""Who is signed in. Sessions are kept in memory, so a restart ends them all."""

import math
import secrets
import threading
import time
from collections.abc import Callable
from pathlib import Path

from cell.records.accounts import Account, Accounts, Role, password_matches, plain_name
from cell.records.reader import Records

_FIRST_WAIT_S = 15
_LONGEST_WAIT_S = 15 * 60
_FORGOTTEN_AFTER_S = 3600

DEMO_VISITOR = Account("demo visitor", Role.ADMIN)
"""No account can have this name, which holds a space."""
_TRIES_BY_NAME = 5
_TRIES_BY_ADDRESS = 20
"""More, since a whole shift shares the touch screen."""


class Throttle:
    """Slows the guessing of passwords: a few free tries, then a wait that doubles."""

    def __init__(self, free_tries: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._free_tries, self._clock = free_tries, clock
        self._tries: dict[str, list[float]] = {}
        self._turn = threading.Lock()

    def take_try(self, key: str) -> float:
        """How long to wait; or 0, and the try counts as failed until it is forgiven.

        Counting first means that guesses sent side by side gain nothing.
        """
        with self._turn:
            now_s = self._clock()
            self._tries = {
                other: times_s
                for other, times_s in self._tries.items()
                if times_s and now_s - times_s[-1] < _FORGOTTEN_AFTER_S
            }
            times_s = self._tries.setdefault(key, [])
            if (beyond := len(times_s) - self._free_tries) >= 0:
                due_s = times_s[-1] + min(_FIRST_WAIT_S << beyond, _LONGEST_WAIT_S)
                if now_s < due_s:
                    return due_s - now_s
            times_s.append(now_s)
            return 0

    def forgive(self, key: str, *, all_tries: bool) -> None:
        """Its time goes too, so that signing in keeps no old failure from being forgotten."""
        with self._turn:
            self._tries[key] = [] if all_tries else self._tries.get(key, [])[:-1]


class Throttled(Exception):
    def __init__(self, wait_s: float) -> None:
        self.wait_s = math.ceil(wait_s)
        super().__init__(f"Too many failed attempts. Try again in {self.wait_s} s")


class Sessions:
    """Blocking, and safe from any thread."""

    def __init__(
        self,
        data_dir: Path,
        lifetime_s: float,
        ticket: str | None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._data_dir, self._lifetime_s, self._ticket = data_dir, lifetime_s, ticket
        self._clock = clock
        self._open: dict[str, tuple[Account, float]] = {}
        self._by_name = Throttle(_TRIES_BY_NAME, clock)
        self._by_address = Throttle(_TRIES_BY_ADDRESS, clock)
        self._hashing = threading.Lock()

    def verify(self, name: str, password: str, address: str) -> Account | None:
        """Raises Throttled, whether or not the password is right."""
        name = plain_name(name)
        if wait_s := self._by_address.take_try(address):
            raise Throttled(wait_s)
        if wait_s := self._by_name.take_try(name):
            self._by_address.forgive(address, all_tries=False)
            raise Throttled(wait_s)
        account = self.stored(name)
        with self._hashing:  # One at a time, which leaves the other cores to inspection.
            if not password_matches(password, account.password_hash if account else None):
                return None
        self._by_name.forgive(name, all_tries=True)
        self._by_address.forgive(address, all_tries=False)
        return account

    def redeem(self, ticket: str) -> Account | None:
        valid = self._ticket and secrets.compare_digest(ticket.encode(), self._ticket.encode())
        return DEMO_VISITOR if valid else None

    def begin(self, account: Account) -> str:
        now_s, token = self._clock(), secrets.token_urlsafe(32)
        for other, (_, ends_s) in list(self._open.items()):
            if ends_s <= now_s:
                self.end(other)
        self._open[token] = (account, now_s + self._lifetime_s)
        return token

    def end(self, token: str) -> None:
        self._open.pop(token, None)

    def name_of(self, token: str) -> str | None:
        """For the audit trail only. It reads no disk, so it cannot delay a stop."""
        account, ends_s = self._open.get(token, (None, 0))
        return account.name if account and self._clock() < ends_s else None

    def account_of(self, token: str) -> Account | None:
        """As it stands now: a new role applies at once, and a new password ends the session."""
        account, ends_s = self._open.get(token, (None, 0))
        if account is None or self._clock() >= ends_s:
            return None
        if account is DEMO_VISITOR:
            return account
        stored = self.stored(account.name)
        return stored if stored and stored.password_hash == account.password_hash else None

    def stored(self, name: str) -> Account | None:
        with Records.open(self._data_dir) as records:
            return Accounts(records.database).get(name)
