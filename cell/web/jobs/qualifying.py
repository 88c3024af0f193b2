"""Jobs that qualify a bundle or new limits by replay, and put them to use."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cell.commissioning.bundle_library import BundleLibrary, ListedBundle
from cell.commissioning.qualifying import BundleChange, activate, activate_limits, open_ledger
from cell.configuration.recipe import Recipe
from cell.daemon.configuration import Configuration, RequestError
from cell.qualification.known_parts import KnownPart
from cell.reports.pictures import save_picture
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


@dataclass(frozen=True)
class BundleChangeover:
    """As `cell activate`, but only from the bundle that the person saw to the one they chose."""

    configuration: Configuration
    recipe: Recipe
    sha256: str
    replaces: str | None
    rolls_back: bool
    even_unqualified: bool
    actor: str

    def require_current(self) -> ListedBundle:
        """Blocks. Raises RequestError."""
        library = BundleLibrary(self.configuration, self.recipe)
        active, earlier = library.active(), [each.sha256 for each in library.history()[-2:-1]]
        if (active and active.sha256) != self.replaces:
            raise RequestError("Someone has changed the active bundle meanwhile. Look again")
        if self.rolls_back and earlier != [self.sha256]:
            raise RequestError(f"A roll-back does not lead to {self.sha256[:12]}. Look again")
        return library.find(self.sha256)

    async def start(self, jobs: Jobs) -> Job:
        return await jobs.start(
            self.run,
            kind="activation",
            title=f"{'Roll back to' if self.rolls_back else 'Activate'} {self.sha256[:12]}",
            actor=self.actor,
            recipe=self.recipe.name,
            lane=LANE,
            writes_records=True,
            cancellable=False,
        )

    def run(self, progress: Progress) -> Result:
        progress(None, "Verifying the bundle")
        configuration, recipe, folder = (
            self.configuration,
            self.recipe,
            self.require_current().folder,
        )
        if self.rolls_back and not self.even_unqualified:
            # The command only warns afterwards. Here a slip of the finger would stop production.
            with open_ledger(configuration.settings, writable=False) as ledger:
                bundle, history = (
                    configuration.open_bundle(recipe, folder),
                    ledger.history(recipe.name),
                )
            if lack := configuration.permit(recipe, bundle, history).unqualified:
                raise RequestError(f"With that bundle: {lack}. Qualify it first")
        chosen = None if self.rolls_back else folder
        return _result_of(
            activate(configuration, recipe, chosen, self.actor, self.even_unqualified)
        )


def _replay(
    configuration: Configuration,
    recipe: Recipe,
    parts: Sequence[KnownPart],
    actor: str,
    models: Path | None,
    vouched_unseen: bool,
    progress: Progress,
) -> Result:
    # Imported here, so that only a job's process loads ONNX Runtime.
    from cell.commissioning.requalifying import Requalification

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
    return _result_of(activate_limits(configuration, recipe, actor, even_unqualified))


def _result_of(change: BundleChange) -> Result:
    lack = change.unqualified or change.unchecked
    return {
        **change.details,
        "qualified": not change.unqualified,
        "warning": lack,
        "summary": "Activated for the next part" + f". {lack}" * bool(lack),
    }
