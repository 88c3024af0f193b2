"""Jobs of the Limits page: trying limits on stored parts, and putting them to use."""

from collections.abc import Iterator
from pathlib import Path

from cell.commissioning.limits.changing import Production, RecipeLimits
from cell.configuration.recipe import Recipe
from cell.daemon.configuration import Configuration
from cell.inspection.judgement import RULES_VERSION, Verdict
from cell.records.reader import Records, Search
from cell.records.recipe_versions import StaleEditError
from cell.records.record import Outcome, Record
from cell.records.wording import decided_by, explanation
from cell.web.jobs.process import JobFailed, Progress, Result

_MOST_PROBLEMS = 3


def preview(
    configuration: Configuration,
    candidate: Recipe,
    production: Production,
    count: int,
    progress: Progress,
    models: Path | None = None,
) -> Result:
    """As `cell replay --shadow`, with these `models` or else the active bundle."""
    # Imported here, so that only a job's process loads ONNX Runtime.
    from cell.evaluation.offline import CandidateReplay

    progress(None, "Loading the bundle")
    bundle = configuration.open_bundle(candidate, models)
    replay = CandidateReplay(candidate, bundle.folder, stored_models=False, in_shadow=True)
    flips, others, simulated, problems = list[Result](), 0, False, list[str]()
    with Records.open(configuration.settings.storage.data_dir) as records:
        found = list(records.search(Search(recipe=candidate.name), newest_first=True, limit=count))
        running = records.setup(production.setup_id)
        today = running.recipe_sha256, running.bundle_sha256, RULES_VERSION

        def in_turn() -> Iterator[Record]:
            for done, record in enumerate(found):
                progress(done / len(found), f"{done} of {len(found)} parts; {len(flips)} flip")
                yield record

        for record, outcome in replay.run(records, in_turn(), problems.append):
            is_older = (record.recipe_sha256, record.bundle_sha256, record.rules_version) != today
            others, simulated = others + is_older, simulated or record.simulated
            if outcome.verdict is not record.verdict:
                flips.append(_flip(record, outcome) | {"older_setup": is_older})
    tried = replay.compared.total()
    return {
        "fingerprint": dict(configuration.fingerprint(candidate, bundle)),
        "tried": tried,
        "summary": _summary(len(flips), tried) + " (simulated)" * simulated,
        "passed": bool(tried),
        "ways": [{"from": old, "to": new, "count": n} for (old, new), n in replay.flips.items()],
        # Those that would now be released need a look most.
        "flips": sorted(flips, key=lambda flip: flip["to"] is not Verdict.OK),
        "older_setups": others,
        "left_out": [f"{n} that {why}" for why, n in replay.left_out.items()],
        "problems": problems[:_MOST_PROBLEMS],
    }


def put_to_use(
    configuration: Configuration,
    name: str,
    production: Production,
    stamp: str,
    actor: str,
    _: Progress,
) -> Result:
    try:
        RecipeLimits(configuration, name, production).put_to_use(stamp, actor)
    except StaleEditError as error:
        raise JobFailed(str(error)) from None
    return {"summary": "Handed to the cell"}


def _flip(record: Record, outcome: Outcome) -> Result:
    return {
        "id": record.id,
        "part_id": record.part_id,
        "started_at": record.started_at.isoformat(),
        "from": record.verdict,
        "to": outcome.verdict,
        "was": explanation(record.outcome),
        "would_be": explanation(outcome),
        "decided": decided_by(record),
    }


def _summary(flips: int, tried: int) -> str:
    if not tried:
        return "No stored part could be tried"
    return f"{flips} of {tried} {'part' if tried == 1 else 'parts'} tried would flip"
