"""Each check can fail: a bug is planted in the daemon, and some shift must name the promise."""

import asyncio
from contextlib import contextmanager, suppress
from dataclasses import replace

import pytest

from cell.configuration.address import HostPort
from cell.control import (
    activities,
    buttons,
    deadlines,
    imaging,
    inspection,
    motion,
    scans,
    sequencer,
    status,
)
from cell.control import stack_light as signals
from cell.control import state_machine as states
from cell.control.state_machine import Command, State
from cell.line import delivery
from cell.line.mes import link
from cell.line.plant import mqtt, session
from cell.line.plant.states import StateLog
from cell.line.plc import modbus, registers
from cell.line.plc.handshake import Handshake
from cell.line.plc.registers import CommandBit
from cell.records import database, durable, record, retention, store
from cell.records.outbox import Delivery
from tests.reliability.shift import work_shift
from tests.virtual_time import run_virtually

_SEEDS = 300


def wrapped(owner, name, wrapper):
    """`wrapper` is given the original, then its arguments."""
    original = getattr(owner, name)
    return owner, name, lambda *arguments, **options: wrapper(original, *arguments, **options)


async def nothing(*_):
    pass


@contextmanager
def commit_late(transaction, self, action):
    if self._connection.in_transaction:
        self._connection.commit()
    if action != "store a verdict":
        with transaction(self, action) as sql:
            yield sql
    else:
        self._connection.execute("BEGIN")
        yield self._connection


def enqueue_apart(enqueue, sql, *message):
    sql.commit()
    sql.execute("BEGIN")
    enqueue(sql, *message)


async def never_retry(send, *arguments):
    await send(*arguments)
    return Delivery.DELIVERED, None


def renumber(send, self, message):
    return send(self, replace(message, sequence=message.sequence + 1000 * message.attempts))


def dial_elsewhere(make, self, settings, codes):
    make(self, settings, codes)
    self._address = HostPort(self._address.host, self._address.port + 1)


def reset_by_itself(step, machine, event):
    after = step(machine, event)
    return step(after, Command.RESET) if after.state is State.STOPPED else after


def deaf_to_stop(commands, *arguments):
    return [command for command in commands(*arguments) if command is not Command.STOP]


def always_safe_to_load(*arguments):
    return replace(signals.stack_light(*arguments), safe_to_load=True)


async def set_off_and_expose(expose, self, *arguments):
    turning = asyncio.create_task(self._devices.turntable.move_to(90, 160, 800))
    try:
        return await expose(self, *arguments)
    finally:
        turning.cancel()
        await asyncio.gather(turning, return_exceptions=True)


async def drop_waiting_captures(judge, self):
    self._waiting.clear()
    await judge(self)


async def trust_dead_models(judge, self):
    await judge(self)
    self._found = replace(self._found, unjudged=False)


def forget_removal(self, candidate, _reason):
    self._delete(candidate.id, candidate.folder)


def name_nothing(error):
    return deadlines.faults_of(RuntimeError(error))


def beginning_with(**state):
    def make_anew(make, self, *arguments):
        make(self, *arguments)
        vars(self).update(state)

    return wrapped(Handshake, "__init__", make_anew)


def act_on_levels(take, self, bits):
    self._seen_clear = CommandBit.START | CommandBit.RESET
    take(self, bits)


def overlook_the_door(notice, self, status):
    closed = replace(status.machine.interlocks, door_closed=True)
    notice(self, replace(status, machine=replace(status.machine, interlocks=closed)))


def acknowledge_by_itself(write, self, *arguments):
    write(self, *arguments)
    self._unacknowledged = None


def latest_result(self):
    return self._feed.current.last and (self._part_sequence, self._feed.current.last)


def rename(send, self, message):
    return send(self, replace(message, id=message.id + "+" * message.attempts))


async def send_and_forget(send, *arguments):
    with suppress(delivery.Undelivered):
        await send(*arguments)


def leave_no_will(make, self, *arguments):
    make(self, *arguments)
    self._client.will_set("status", '{"online": true}')


ALL_PASS = wrapped(store, "record_to_message", lambda of, it: of(it) | {"verdict": "OK"})
COMMIT_LATE = wrapped(database.Database, "transaction", commit_late)
BUGS = {
    "1: an OK rests on every frame": [
        (imaging.Imaging, "_switch_lamps", nothing),
        (activities.Activities, "_part_may_be_turned", lambda _: True),
        (scans.Scans, "start_refusal", lambda _: None),
    ],
    "1: a retest clears no defect": [
        (inspection.Inspection, "_judge_what_is_left", nothing),
        wrapped(inspection.Inspection, "_judge_what_is_left", drop_waiting_captures),
        wrapped(inspection.Inspection, "_judge_what_is_left", trust_dead_models),
        wrapped(store.Store, "_noted", lambda noted, *of: replace(noted(*of), unjudged=False)),
        (store, "_HOLDING_ATTEMPT", "SELECT 1 WHERE :part_id IS NULL"),
    ],
    "2: an ERROR keeps a judged side's defects": [(store.Store, "note_defects", lambda *_: None)],
    "1: only an OK passes at the MES": [ALL_PASS],
    "lamp shows the record": [(status.Status, "verdict_of", lambda *_: record.Verdict.OK)],
    "durable before it is shown": [COMMIT_LATE],
    "2: every started part has its outcome": [(store.Store, "_abort_unfinished", lambda *_: [])],
    "3: an outcome commits with its messages": [
        wrapped(store, "enqueue", enqueue_apart),
        wrapped(store, "enqueue", lambda enqueue, sql, _to, *rest: enqueue(sql, ["mes"], *rest)),
    ],
    "3: every outcome reaches the MES": [wrapped(delivery.Courier, "_send", never_retry)],
    "3: every message arrives, under its own ID": [wrapped(link.MesLink, "send", renumber)],
    "reset and then start before any motion": [
        (sequencer, "step", lambda *arguments: reset_by_itself(states.step, *arguments)),
    ],
    "4: each step takes a fresh press": [
        wrapped(buttons.Buttons, "__init__", lambda make, self, _max_press_s: make(self, 99)),
    ],
    "4: a stop": [wrapped(buttons.Buttons, "commands", deaf_to_stop)],
    "safe-to-load": [(status, "stack_light", always_safe_to_load)],
    "recorded, or a slow recovery": [
        wrapped(motion.Motion, "move_to", lambda move, self, station, *_: move(self, station))
    ],
    "4: no exposure during motion": [wrapped(imaging.Imaging, "expose", set_off_and_expose)],
    "5: what a record refers to is kept": [
        (retention.Retention, "_remove", forget_removal),
        wrapped(durable, "write", lambda write, path, content: write(path, content)[::-1]),
    ],
    "6: a simulated result is marked": [(record.Record, "simulated", False)],
    "6: only configured endpoints": [wrapped(link.MesLink, "__init__", dial_elsewhere)],
    "every fault has a name": [(sequencer, "faults_of", name_nothing)],
    "does not work again": [(motion.Motion, "home_if_lost", nothing)],
    "1: the PLC reads OK only for the part": [(Handshake, "result", property(latest_result))],
    "2: a verdict comes under the number": [(Handshake, "result", property(latest_result))],
    "2: durable before the PLC has it": [COMMIT_LATE],
    "2: the PLC reads the stored verdict": [
        (registers, "VERDICTS", registers.VERDICTS | {record.Verdict.REVIEW: 1})
    ],
    "2: a verdict waits": [wrapped(Handshake, "write", acknowledge_by_itself)],
    "4: a held or late bit": [
        wrapped(Handshake, "_take", act_on_levels),
        (modbus._InOrder, "write", lambda self, *write: self.bank.write(*write)),
    ],
    "4: a bit that is held across a restart": [
        beginning_with(_seen_clear=CommandBit.START | CommandBit.RESET)
    ],
    "4: a stop holds until a reset": [
        beginning_with(awaits_person=False),
        (Handshake, "_notice_stop", lambda *_: None),
        wrapped(Handshake, "_notice", overlook_the_door),
    ],
    "4: the PLC's stop acts at once": [
        wrapped(Handshake, "_take", lambda take, self, bits: take(self, bits & ~CommandBit.STOP))
    ],
    "4: nothing moves without the PLC's heartbeat": [(Handshake, "alive", True)],
    "2: the broker gets only the stored verdict": [ALL_PASS],
    "3: the broker gets a message under one ID": [wrapped(mqtt.MqttLink, "send", rename)],
    "3: every message reaches the broker": [wrapped(mqtt.MqttLink, "send", send_and_forget)],
    "3: each state is sent once": [(StateLog, "store", nothing)],
    "the broker's status is the present one": [
        (mqtt.MqttLink, "show", lambda *_: None),
        wrapped(session.Session, "__init__", leave_no_will),
    ],
}
PLANTED = [
    pytest.param(promise, bug, id=f"{promise} {bug[1]}", marks=[pytest.mark.acceptance] * (n > 0))
    for n, (promise, bug) in enumerate((p, bug) for p, bugs in BUGS.items() for bug in bugs)
]


@pytest.mark.parametrize(("promise", "bug"), PLANTED)
def test_a_planted_bug_breaks_its_promise(monkeypatch, promise, bug):
    monkeypatch.setattr(*bug)
    for seed in range(_SEEDS):
        plants = []
        try:
            run_virtually(work_shift(seed, plants.append))
        except (Exception, pytest.fail.Exception) as error:
            if promise in f"{plants[0].violations} {error}":
                print(f"found by seed {seed}")
                return
    pytest.fail(f"{_SEEDS} shifts did not notice")
