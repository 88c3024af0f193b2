"""The daemon's status, as pages show it."""

import shutil
import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from cell.control.status import Status
from cell.daemon.daemon import Daemon
from cell.records.database import storable
from cell.records.errors import StorageError, storage_errors
from cell.records.record import Record
from cell.records.store import Store
from cell.web.attachment.orders import Demo, recipe_refusal
from cell.web.messages import CellState, Health, Outcome

_DEFECTS_SHOWN = 6
_EXCLUSIONS_SHOWN = 3
_DISK_WARNING_S = 24 * 3600


def state_of(daemon: Daemon, disk: Health, demo: Demo | None) -> CellState:
    status = daemon.sequencer.status.current
    fault = status.machine.fault
    warnings = [Health(name="Warning", level="warning", text=text) for text in status.warnings]
    return CellState(
        time=datetime.now().astimezone(),
        stamp_s=time.monotonic(),
        state=status.machine.state.name.title(),
        turn=status.state_changes,
        instruction=storable(status.instruction),
        fault=fault and replace(fault, problem=storable(fault.problem)),
        hold=status.hold,
        barred=status.barred,
        notice=status.notice and storable(status.notice),
        recovering=status.machine.recovering,
        safe_to_load=status.outputs.safe_to_load,
        provenance=status.provenance,
        recipe=status.recipe,
        recipes=daemon.sequencer.recipe_names,
        recipe_refusal=recipe_refusal(daemon),
        allow_start=daemon.settings.web.allow_start and not daemon.settings.plc.in_control,
        scanned=status.scanned,
        wanted_part=status.wanted_part,
        part=status.part,
        last=status.last and _outcome(status.last),
        last_is_current=status.result is not None,
        health=[*_devices(daemon, status), *_links(daemon), disk, *warnings],
        demo=demo.state() if demo else None,
    )


def disk_health(store: Store, min_free_mb: float) -> Health:
    """Blocks."""
    try:
        with storage_errors("measure the free space"):
            free_mb = shutil.disk_usage(store.data_dir).free / 1e6
        left_s = store.disk_time_left_s()
    except StorageError as error:
        return Health(name="Disk", level="bad", text=storable(str(error)))
    text = f"{free_mb / 1000:.1f} GB free"
    if free_mb <= min_free_mb:
        return Health(name="Disk", level="bad", text=f"Full: {text}")
    if store.retention.problem:
        return Health(name="Disk", level="warning", text=storable(store.retention.problem))
    if left_s is not None and left_s < _DISK_WARNING_S:
        return Health(name="Disk", level="warning", text=f"{text}, {left_s / 3600:.0f} h left")
    return Health(name="Disk", level="good", text=text)


def _outcome(record: Record) -> Outcome:
    defects = record.outcome.defects
    faces = dict.fromkeys([*(defect.face for defect in defects), *record.pictures])
    return Outcome(
        id=record.id,
        part_id=record.part_id,
        verdict=record.verdict,
        reason=record.outcome.reason,
        finished_at=record.finished_at,
        cycle_s=record.cycle_s,
        defect_count=len(defects),
        defects=list(defects[:_DEFECTS_SHOWN]),
        tolerated=list(record.outcome.tolerated[:_DEFECTS_SHOWN]),
        inspected_share=record.inspected.share,
        exclusion_count=len(record.inspected.exclusions),
        exclusions=list(record.inspected.exclusions[:_EXCLUSIONS_SHOWN]),
        faces=[face for face in faces if face in record.pictures],
    )


def _devices(daemon: Daemon, status: Status) -> Iterator[Health]:
    fault, interlocks = status.machine.fault, status.machine.interlocks
    for role in daemon.device_set.devices.roles:
        name = role.title()
        if fault and fault.code == role:
            yield Health(name=name, level="bad", text="Fault")
        elif info := status.devices.get(role):
            yield Health(name=name, level="good", text=f"{info.model}, {info.serial}")
        else:
            yield Health(name=name, level="unknown", text="Not connected")
    if not interlocks.estop_released:
        yield Health(name="Emergency stop", level="bad", text="Pressed")
    if not interlocks.door_closed:
        yield Health(name="Door", level="unknown", text="Open")


def _links(daemon: Daemon) -> Iterator[Health]:
    for destination, courier in daemon.line.couriers.items():
        depth, name = daemon.line.queues.depths[destination], destination.upper()
        if depth.rejected:
            yield Health(name=name, level="bad", text=f"{depth.rejected} rejected")
        elif courier.problem:
            text = f"{depth.pending} waiting: {courier.problem}"
            yield Health(name=name, level="warning", text=storable(text))
        else:
            text = f"{depth.pending} waiting" if depth.pending else "Nothing waiting"
            yield Health(name=name, level="good", text=text)
