"""Jobs that qualify a bundle or new limits by replay, and put them to use."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from cell.configuration.recipe import Recipe
from cell.daemon.configuration import Configuration
from cell.qualification.known_parts import KnownPart
from cell.web.jobs.process import Progress, Result
from cell.web.jobs.runner import Job, Jobs

LANE = "qualification"
"""One at a time, so that nothing is activated while its qualification is being decided."""
PICTURE = "qualification.png"


async def start_replay(
    jobs: Jobs,
    configuration: Configuration,
    recipe: Recipe,
    parts: Sequence[KnownPart],
    actor: str,
    title: str,
    models: Path | None = None,
    vouched_unseen: bool = False,
) -> Job:
    """As `cell qualify --replay`. `recipe` may be a candidate. Without `models`, the active one."""
    work = partial(_replay, configuration, recipe, parts, actor, models, vouched_unseen)
    return await jobs.start(
        work,
        kind="replay",
        title=title,
        actor=actor,
        recipe=recipe.name,
        lane=LANE,
        writes_records=True,
    )


async def start_activating_limits(
    jobs: Jobs,
    configuration: Configuration,
    recipe: Recipe,
    actor: str,
    even_unqualified: bool = False,
) -> Job:
    """As `cell activate --limits`: `recipe` is what the recipe's file holds now."""
    return await jobs.start(
        partial(_activate_limits, configuration, recipe, actor, even_unqualified),
        kind="activation",
        title="Activate new limits",
        actor=actor,
        recipe=recipe.name,
        lane=LANE,
        writes_records=True,
        cancellable=False,
    )


# These import what they call, so that only a job's process loads ONNX Runtime.


def _replay(
    configuration: Configuration,
    recipe: Recipe,
    parts: Sequence[KnownPart],
    actor: str,
    models: Path | None,
    vouched_unseen: bool,
    progress: Progress,
) -> Result:
    from cell.commissioning.requalifying import Requalification
    from cell.reports.pictures import save_picture

    progress(None, "Verifying the stored frames")
    replay = Requalification(configuration, recipe, parts, models, vouched_unseen)
    progress(0, "Loading the bundle")
    entry, study, report, candidates = replay.run(
        actor, lambda done, runs: progress(done / runs, f"{done} of {runs} runs replayed")
    )
    title = f"Qualification of {recipe.name} by replay" + " (simulated)" * study.simulated
    save_picture(progress.folder / PICTURE, title, report)
    return {
        "passed": entry.passed,
        "problems": report.problems,
        "figures": entry.figures,
        "simulated": study.simulated,
        "candidates_tried": candidates.tried,
        "summary": "Qualified" if entry.passed else f"Not qualified. {report.problems[0]}",
        "files": [PICTURE],
    }


def _activate_limits(
    configuration: Configuration, recipe: Recipe, actor: str, even_unqualified: bool, _: Progress
) -> Result:
    from cell.commissioning.qualifying import activate_limits

    change = activate_limits(configuration, recipe, actor, even_unqualified)
    lack = change.unqualified or change.unchecked
    return {**change.details, "qualified": not change.unqualified, "warning": lack}
