"""Each check can fail: a bug is planted in the daemon, and some shift must name the promise.

A bug wraps a public function, method or property, which is given as an object and not by name.
"""

import asyncio
import shutil
import sys
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta

import pytest

from cell.configuration.schema import HostPort
from cell.control.deadlines import faults_of
from cell.control.imaging import Imaging
from cell.control.motion import Motion
from cell.control.panel import Buttons
from cell.control.scans import Scans
from cell.control.sequencer import Sequencer
from cell.control.state_machine import Command, State, step
from cell.control.status import Status, StatusFeed, stack_light
from cell.inspection.judgement import Verdict
from cell.line.delivery import Undelivered
from cell.line.mes import MesLink
from cell.line.mqtt import MqttLink, MqttSession, StateLog
from cell.line.plc.handshake import SOURCE, Handshake
from cell.line.plc.image import ProcessImage
from cell.line.plc.registers import CommandBit, Input
from cell.records import durable
from cell.records.database import Database
from cell.records.outbox import DeliveryState, Outbox, enqueue
from cell.records.reader import Records
from cell.records.record import Outcome, Record, record_to_message
from cell.records.retention import Retention
from cell.records.store import Store
from drivers.sim.devices.panel import SimulatedPanel
from tests.reliability.shift import work_shift
from tests.reliability.stamps import InProcess
from tests.virtual_time import run_virtually

_SEEDS, _SEEDS_TO_REACH = 300, 100
_DECORATORS = (property, classmethod)
_VERDICT_REGISTER = 9
_AFTER_A_CRASH = {"daemon_died", "outcome_not_stored"}

plant = None
"""Of the shift that is running."""


def plant_bug(monkeypatch, target, bug):
    """`bug` is given the original, then its arguments. Returns a list that its first call fills."""
    original, reached = getattr(target, "fget", getattr(target, "__func__", target)), []

    def wrapper(*arguments, **options):
        reached[:] = [True]
        return bug(original, *arguments, **options)

    owner, _, name = original.__qualname__.rpartition(".")
    assert name == "__init__" or not name.startswith("_"), f"{name} is private"
    if owner:
        owner = getattr(sys.modules[original.__module__], owner)
        kind = type(vars(owner)[name])
        monkeypatch.setattr(owner, name, kind(wrapper) if kind in _DECORATORS else wrapper)
    else:
        for module_name, module in list(sys.modules.items()):
            if module_name.startswith("cell.") and vars(module).get(name) is original:
                monkeypatch.setattr(module, name, wrapper)
    return reached


def ignore(*_):
    pass


async def skip(*_):
    pass


async def take_the_part_for_turned(read, panel):
    return replace(await read(panel), part_lifted=True)


def forget_findings(interruption, cls, code, reason, found):
    kept = [found] if code in _AFTER_A_CRASH else []
    return interruption(cls, code, reason, *kept)


async def drop_waiting_captures(call, child, method, *arguments, **options):
    if method.endswith("add") and plant.state in (State.STOPPING, State.ABORTING):
        return (await call(child, method.replace("add", "suspicion"), **options)).defects
    return await call(child, method, *arguments, **options)


def trust_dead_models(interruption, cls, code, reason, found):
    unjudged = found.unjudged and code in _AFTER_A_CRASH
    return interruption(cls, code, reason, replace(found, unjudged=unjudged))


def trust_a_dead_daemon(interruption, cls, code, reason, found):
    unjudged = found.unjudged and code not in _AFTER_A_CRASH
    return interruption(cls, code, reason, replace(found, unjudged=unjudged))


def forget_earlier_attempts(_rule, outcome, *_):
    return outcome


def pass_every_part(to_message, record):
    return to_message(record) | {"verdict": "OK"}


def show_ok(*_):
    return Verdict.OK


@contextmanager
def commit_outcomes_late(_transaction, database, *_):
    count = "SELECT count(*) FROM outcomes"
    with database.reading() as sql:
        if sql.in_transaction:
            sql.commit()
        sql.execute("BEGIN")
        try:
            (before,) = sql.execute(count).fetchone()
            yield sql
            if sql.execute(count).fetchone()[0] == before:
                sql.commit()
        except BaseException:
            sql.rollback()
            raise


def hide_from_the_daemon(unfinished, records):
    return unfinished(records) if records is plant.stored else []


def enqueue_apart(enqueue, sql, *message):
    sql.commit()
    sql.execute("BEGIN")
    enqueue(sql, *message)


def enqueue_for_one(enqueue, sql, destinations, *message):
    enqueue(sql, list(destinations)[:1], *message)


def never_retry(note_attempt, outbox, sequence, *_):
    note_attempt(outbox, sequence, DeliveryState.DELIVERED)


def renumber(send, link, message):
    return send(link, replace(message, sequence=message.sequence + 1000 * message.attempts))


def dial_elsewhere(make, link, settings, *rest):
    address = HostPort(settings.address.host, settings.address.port + 1)
    make(link, settings.model_copy(update={"address": address}), *rest)


def reset_by_itself(step, machine, event):
    after = step(machine, event)
    return step(after, Command.RESET) if after.state is State.STOPPED else after


def accept_long_presses(make, buttons, _max_press_s):
    make(buttons, 99)


def deaf_to_stop(commands, *arguments):
    return [command for command in commands(*arguments) if command is not Command.STOP]


def always_safe_to_load(stack_light, *arguments):
    return replace(stack_light(*arguments), safe_to_load=True)


def move_at_full_speed(move_to, motion, position, *_):
    return move_to(motion, position)


async def set_off_and_expose(expose, *arguments):
    turning = asyncio.create_task(plant.cell.turntable.move_to(90, 160, 800))
    try:
        return await expose(*arguments)
    finally:
        turning.cancel()
        await asyncio.gather(turning, return_exceptions=True)


def remove_unrecorded(*_):
    for record in plant.records:
        if plant.clock() - record.started_at > timedelta(days=30):
            shutil.rmtree(record.path / "frames", ignore_errors=True)
            yield record.id


def garble_the_hash(write, *arguments):
    return write(*arguments)[::-1]


def name_nothing(faults_of, error):
    return faults_of(RuntimeError(error))


def show_the_latest_result(_result, handshake):
    return plant.status.last and (handshake.inputs[Input.SEQUENCE], plant.status.last)


def pass_a_review(read, image, address, count):
    words = dict(enumerate(read(image, address, count), address))
    return [1 if (at, word) == (_VERDICT_REGISTER, 3) else word for at, word in words.items()]


def acknowledge_by_itself(write, handshake, *request):
    write(handshake, *request)
    if handshake.result:
        write(handshake, Input.ACKNOWLEDGE, [handshake.result[0]])


def act_on_levels(write, handshake, address, values):
    if Input.COMMAND in range(address, address + len(values)):
        write(handshake, Input.COMMAND, [0])
    write(handshake, address, values)


def obey_late_requests(_write_overtaken, handshake, *request):
    handshake.write(*request)


def begin_with_clear_bits(make, handshake, *arguments, **options):
    make(handshake, *arguments, **options)
    handshake.write(Input.COMMAND, [0])


def begin_with_nobody_inside(make, handshake, *arguments, **options):
    make(handshake, *arguments, **options)
    handshake.awaits_person = False


def credit_stops_to_the_plc(command, sequencer, given, source):
    return command(sequencer, given, SOURCE if given is Command.STOP else source)


def hide_the_door_from_the_plc(subscribe, feed, observer):
    def with_door_closed(status):
        closed = replace(status.machine.interlocks, door_closed=True)
        observer(replace(status, machine=replace(status.machine, interlocks=closed)))

    is_handshake = isinstance(getattr(observer, "__self__", None), Handshake)
    subscribe(feed, with_door_closed if is_handshake else observer)


def drop_the_stop_bit(write, handshake, address, values):
    words = dict(enumerate(values, address))
    if Input.COMMAND in words:
        words[Input.COMMAND] &= ~int(CommandBit.STOP)
    write(handshake, address, list(words.values()))


def always(*_):
    return True


def rename(send, link, message):
    return send(link, replace(message, id=message.id + "+" * message.attempts))


async def send_and_forget(send, *arguments):
    with suppress(Undelivered):
        await send(*arguments)


def leave_no_will(make, session, settings, access, will):
    make(session, settings, access, (will[0], '{"online": true}'))


BUGS = {
    "1: an OK rests on every frame": [
        (SimulatedPanel.set_lamps, skip),
        (SimulatedPanel.read, take_the_part_for_turned),
        (Scans.start_refusal, ignore),
    ],
    "1: a retest clears no defect": [
        (Outcome.interruption, forget_findings),
        (InProcess.call, drop_waiting_captures),
        (Outcome.interruption, trust_dead_models),
        (Outcome.interruption, trust_a_dead_daemon),
        (Outcome.after_retest_rule, forget_earlier_attempts),
    ],
    "2: an ERROR keeps a judged side's defects": [(Store.note_defects, ignore)],
    "1: only an OK passes at the MES": [(record_to_message, pass_every_part)],
    "lamp shows the record": [(Status.verdict_of, show_ok)],
    "durable before it is shown": [(Database.transaction, commit_outcomes_late)],
    "2: every started part has its outcome": [(Records.unfinished, hide_from_the_daemon)],
    "3: an outcome commits with its messages": [
        (enqueue, enqueue_apart),
        (enqueue, enqueue_for_one),
    ],
    "3: every outcome reaches the MES": [(Outbox.note_attempt, never_retry)],
    "3: every message arrives, under its own ID": [(MesLink.send, renumber)],
    "reset and then start before any motion": [(step, reset_by_itself)],
    "4: each step takes a fresh press": [(Buttons.__init__, accept_long_presses)],
    "4: a stop": [(Buttons.commands, deaf_to_stop)],
    "safe-to-load": [(stack_light, always_safe_to_load)],
    "recorded, or a slow recovery": [(Motion.move_to, move_at_full_speed)],
    "4: no exposure during motion": [(Imaging.expose, set_off_and_expose)],
    "5: what a record refers to is kept": [
        (Retention.sweep, remove_unrecorded),
        (durable.write, garble_the_hash),
    ],
    "6: a simulated result is marked": [(Record.simulated, ignore)],
    "6: only configured endpoints": [(MesLink.__init__, dial_elsewhere)],
    "every fault has a name": [(faults_of, name_nothing)],
    "does not work again": [(Motion.home_if_lost, skip)],
    "1: the PLC reads OK only for the part": [(Handshake.result, show_the_latest_result)],
    "2: a verdict comes under the number": [(Handshake.result, show_the_latest_result)],
    "2: durable before the PLC has it": [(Database.transaction, commit_outcomes_late)],
    "2: the PLC reads the stored verdict": [(ProcessImage.read, pass_a_review)],
    "2: a verdict waits": [(Handshake.write, acknowledge_by_itself)],
    "4: a held or late bit": [
        (Handshake.write, act_on_levels),
        (Handshake.write_overtaken, obey_late_requests),
    ],
    "4: a bit that is held across a restart": [(Handshake.__init__, begin_with_clear_bits)],
    "4: a stop holds until a reset": [
        (Handshake.__init__, begin_with_nobody_inside),
        (Sequencer.command, credit_stops_to_the_plc),
        (StatusFeed.subscribe, hide_the_door_from_the_plc),
    ],
    "4: the PLC's stop acts at once": [(Handshake.write, drop_the_stop_bit)],
    "4: nothing moves without the PLC's heartbeat": [(Handshake.alive, always)],
    "2: the broker gets only the stored verdict": [(record_to_message, pass_every_part)],
    "3: the broker gets a message under one ID": [(MqttLink.send, rename)],
    "3: every message reaches the broker": [(MqttLink.send, send_and_forget)],
    "3: each state is sent once": [(StateLog.store, skip)],
    "the broker's status is the present one": [
        (MqttLink.show, ignore),
        (MqttSession.__init__, leave_no_will),
    ],
}
PLANTED = [
    pytest.param(p, *bug, id=f"{p} {bug[1].__name__}", marks=[pytest.mark.acceptance] * (n > 0))
    for n, (p, bug) in enumerate((p, bug) for p, bugs in BUGS.items() for bug in bugs)
]


@pytest.mark.parametrize(("promise", "target", "bug"), PLANTED)
def test_a_planted_bug_breaks_its_promise(monkeypatch, promise, target, bug):
    reached = plant_bug(monkeypatch, target, bug)

    def note_plant(new):
        monkeypatch.setitem(globals(), "plant", new)

    for seed in range(_SEEDS):
        try:
            run_virtually(work_shift(seed, note_plant))
        except (Exception, pytest.fail.Exception) as error:
            if not reached:
                raise
            if promise in f"{plant.violations} {error}":
                print(f"found by seed {seed}")
                return
        assert reached or seed < _SEEDS_TO_REACH, "the bug was not planted: nothing calls it"
    pytest.fail(f"{_SEEDS} shifts did not notice")
