"""Jobs that qualify a bundle or new limits by replay, and put them to use."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cell.commissioning.bundle_library import BundleLibrary, ListedBundle
from cell.commissioning.qualifying import activate, open_ledger
from cell.configuration.recipe import Recipe
from cell.daemon.configuration import Configuration, RequestError
from cell.qualification.known_parts import KnownPart
from cell.reports.pictures import save_picture
from cell.web.jobs.process import Progress, Result
from cell.web.jobs.runner import Job, Jobs
from cell.web.jobs.wording import SIMULATED
from drivers.device import Provenance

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
    camera: Provenance | None

    def require_current(self) -> ListedBundle:
        """Blocks. Raises RequestError."""
        library = BundleLibrary(self.configuration, self.recipe)
        active, earlier = library.active(), [each.sha256 for each in library.history()[-2:-1]]
        if (active and active.sha256) != self.replaces:
            raise RequestError("Someone has changed the active bundle meanwhile. Look again")
        if self.rolls_back and earlier != [self.sha256]:
            raise RequestError(f"A roll-back does not lead to {self.sha256[:12]}. Look again")
        listed = library.find(self.sha256)
        # The daemon would keep its bundle now, but refuse to start again.
        if listed.manifest.simulated_only and self._camera is Provenance.REAL:
            raise RequestError(SIMULATED)
        return listed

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
        configuration, recipe = self.configuration, self.recipe
        folder = self.require_current().folder
        if not self.even_unqualified:
            # The command knows no camera, and only warns of a roll-back. Either can stop a line.
            with open_ledger(configuration.settings, writable=False) as ledger:
                history = ledger.history(recipe.name)
            bundle = configuration.open_bundle(recipe, folder)
            if lack := configuration.permit(recipe, bundle, history, self._camera).unqualified:
                raise RequestError(f"With that bundle: {lack}. Qualify it first")
        chosen = None if self.rolls_back else folder
        change = activate(configuration, recipe, chosen, self.actor, self.even_unqualified)
        lack = change.unqualified or change.unchecked
        return {
            **change.details,
            "qualified": not change.unqualified,
            "warning": lack,
            "summary": "Activated for the next part" + f". {lack}" * bool(lack),
        }

    @property
    def _camera(self) -> Provenance:
        """One that has not answered may be real."""
        return self.camera or Provenance.REAL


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
