"""What the daemon does when a page asks it to take good or known parts, and tells of it."""

from dataclasses import asdict
from functools import partial

from cell.commissioning.station_batches import qualify_known_parts, take_good_parts
from cell.daemon.daemon import Daemon
from cell.records.database import storable
from cell.records.setups import NO_BUNDLE
from cell.web.messages import BatchWish, EndBatch, GoodPartsWish, ModelsState


def obey_batch(wish: BatchWish, actor: str, daemon: Daemon) -> str | None:
    """Returns why not."""
    runner = daemon.batches
    assert runner is not None
    if isinstance(wish, EndBatch):
        return runner.end(wish.batch, actor)
    if isinstance(wish, GoodPartsWish):
        work = partial(take_good_parts, runner, wish.recipe, wish.good_parts)
        return runner.begin("good parts", wish.recipe, actor, work, True, count=wish.good_parts)
    work = partial(
        qualify_known_parts,
        runner,
        daemon.configuration,
        daemon.store.records,
        wish.recipe,
        wish.known_parts,
        wish.bundle,
        wish.vouched_unseen,
        actor,
    )
    parts = [asdict(part) for part in wish.known_parts]
    return runner.begin("known parts", wish.recipe, actor, work, parts=parts)


def models_state(daemon: Daemon) -> ModelsState:
    runner, status = daemon.batches, daemon.sequencer.status.current
    assert runner is not None
    assert daemon.gate is not None
    sha256s = {name: setup.bundle_sha256 for name, setup in runner.setups.items()}
    return ModelsState(
        in_use={name: sha256 for name, sha256 in sha256s.items() if sha256 != NO_BUNDLE},
        refused={name: storable(why) for name, why in daemon.gate.other_warnings.items()},
        batch=status.batch,
        batch_refusal=runner.refusal(),
        last_batch=runner.last,
    )
