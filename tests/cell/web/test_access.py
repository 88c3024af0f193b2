import json

import pytest

from cell.records import accounts
from cell.records.audit import read_audit, write_audit
from cell.records.database import local_time
from cell.records.reader import Records
from cell.web.access.sessions import Sessions, Throttle, Throttled
from tests.support.program import invoke

PASSWORD = "caf\u00e9 au lait"


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(accounts, "SCRYPT_COST", (16, 1, 1))


class Clock:
    now_s = 0

    def __call__(self):
        return self.now_s


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def sessions(tmp_path, clock):
    assert users("add Ann --role QUALITY").exit_code == 0
    return Sessions(tmp_path / "cell-data", 100, None, clock)


def users(line, password=PASSWORD):
    return invoke("users", *line.split(), typed=f"{password}\r\n")


def test_users_are_managed_and_audited_and_no_password_is_stored(tmp_path, sessions):
    for line in ("add bo", "role bo admin", "password bo", "remove ann"):
        assert users(line).exit_code == 0
    assert json.loads(users("list --json").stdout) == {"name": "bo", "role": "admin"}
    with Records.open(tmp_path / "cell-data") as records:
        actions = [entry.action for entry in read_audit(records.database)]
    assert actions == ["user_added"] * 2 + ["role_changed", "password_changed", "user_removed"]
    assert not any(b"au lait" in file.read_bytes() for file in tmp_path.glob("cell-data/*.*"))


@pytest.mark.parametrize(
    ("line", "password", "message"),
    [
        ("add ANN", PASSWORD, "taken"),
        ("add daemon", PASSWORD, "taken"),
        ("add <b>", PASSWORD, "A name has"),
        ("add bo", "", "10 to 256"),
        ("add bartholomew", "Bartholomew", "differ"),
        ("remove bo", "", "No user"),
        ("list --data-dir elsewhere", "", "holds no records"),
    ],
)
def test_bad_input_is_refused(sessions, line, password, message):
    result = users(line, password)
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_a_change_names_the_old_role_and_is_refused_if_another_came_first(tmp_path, sessions):
    with Records.open(tmp_path / "cell-data", writable=True) as records:
        known = accounts.Accounts(records.database)
        seen = known.require("ann").revision
        known.change("ann", "bo", role=accounts.Role.ADMIN, revision=seen)
        with pytest.raises(accounts.AccountRefused, match="now admin"):
            known.change("ann", "cy", password="another long one", revision=seen)
        seen = known.require("ann").revision
        known.set_password("ann", "another long one", "bo")
        with pytest.raises(accounts.AccountRefused, match="meanwhile"):
            known.remove("ann", "cy", seen)
        _, changed, _ = read_audit(records.database)
    assert changed.details == {"user": "ann", "old_role": "quality", "role": "admin"}


def test_the_audit_trail_gives_a_person_one_name(tmp_path, sessions):
    with Records.open(tmp_path / "cell-data", writable=True) as records:
        for actor, action in [("ann (station)", "reset"), ("ann", "start"), ("panel", "reset")]:
            write_audit(records.database, local_time(), actor, action, {})
        entries = list(read_audit(records.database, actor="ann"))
    assert [(each.actor, each.details, each.altered) for each in entries] == [
        ("ann", {"at": "station"}, False),
        ("ann", {}, False),
    ]


def test_a_user_added_where_no_part_was_inspected_gets_a_warning(tmp_path):
    assert "name that folder with --data-dir" in users("add ann").stderr
    (tmp_path / "cell-data/inspections/2027-03-04").mkdir(parents=True)
    assert "warning" not in users("add bo").stderr


def test_equal_passwords_get_different_hashes():
    assert accounts.hash_password(PASSWORD) != accounts.hash_password(PASSWORD)


def test_a_session_ends_with_its_time_its_password_or_its_user(sessions, clock):
    def begin():
        token = sessions.begin(sessions.verify("ann", "cafe\u0301 au lait", "here"))
        assert sessions.account_of(token).role == "quality"
        return token

    token = begin()
    clock.now_s += 100
    assert sessions.account_of(token) is None
    for line in ("password ann", "remove ann"):
        token = begin()
        users(line)
        assert sessions.account_of(token) is None
    assert sessions.redeem("") is None


def test_even_the_right_password_waits_after_five_wrong_ones_from_anywhere(sessions, clock):
    for address in "abcde":
        assert sessions.verify("ann", "wrong", address) is None
    with pytest.raises(Throttled, match="15 s"):
        sessions.verify("ANN", PASSWORD, "f")
    clock.now_s += 15
    assert sessions.verify("ann", PASSWORD, "f")


def test_one_address_cannot_try_name_after_name_even_between_its_own_sign_ins(sessions):
    for number in range(20):
        assert sessions.verify("ann", PASSWORD, "here")
        assert sessions.verify(f"user{number}", "wrong", "here") is None
    with pytest.raises(Throttled):
        sessions.verify("another", "wrong", "here")


def test_signing_in_all_day_keeps_no_old_mistake_alive_at_a_shared_screen(sessions, clock):
    for number in range(25):
        assert sessions.verify(f"typo{number}", "wrong", "screen") is None
        for _ in range(3):
            clock.now_s += 1500
            assert sessions.verify("ann", PASSWORD, "screen")
    assert all(sessions.verify("ann", PASSWORD, "screen") for _ in "12")


def test_the_wait_doubles_up_to_a_quarter_of_an_hour(clock):
    throttle, waits_s = Throttle(1, clock), []
    for _ in range(8):
        assert throttle.take_try("ann") == 0
        waits_s.append(throttle.take_try("ann"))
        clock.now_s += waits_s[-1]
    assert waits_s == [15, 30, 60, 120, 240, 480, 900, 900]
