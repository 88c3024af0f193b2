"""The bundles that a recipe could run: those made or uploaded at the station, and those it ran."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from cell.configuration.recipe import Recipe
from cell.daemon.configuration import Configuration, RequestError
from cell.records import durable
from cell.records.errors import storage_errors
from models.runtime.bundle import MANIFEST, Bundle
from models.runtime.manifest import Manifest

CANDIDATES = "candidates"
BUNDLE, REPORT = "bundle", "report.html"
_ORIGIN = "origin.json"


class BundleOrigin(BaseModel):
    format_version: Literal[1] = 1
    how: Literal["learned", "trained", "uploaded"]
    actor: str
    time: datetime
    warnings: list[str] = []
    detection: dict[str, str] = {}
    """What its report found of planted flaws, in words."""


@dataclass(frozen=True)
class ListedBundle:
    """Its files have not been checked against its manifest."""

    folder: Path
    sha256: str
    manifest: Manifest
    origin: BundleOrigin | None
    """None unless it is a candidate from the station."""
    report: Path | None


class BundleLibrary:
    """Blocking. `recipe` is as its file has it."""

    def __init__(self, configuration: Configuration, recipe: Recipe) -> None:
        self._recipe, self._activations = recipe, configuration.stored_activations()
        self._folder = configuration.settings.storage.data_dir / CANDIDATES / recipe.name

    def history(self) -> list[ListedBundle]:
        """The active one last, after those to which it can be rolled back."""
        activation = self._activations.read(self._recipe.name)
        folders = [*map(self._activations.folder_of, activation.bundles if activation else ())]
        listed = [each for each in map(self._listed, folders) if each]
        active = self.active()
        if active and not (listed and listed[-1].sha256 == active.sha256):
            listed.append(active)
        return listed

    def active(self) -> ListedBundle | None:
        return self._listed(self._activations.models_of(self._recipe))

    def candidates(self) -> list[ListedBundle]:
        """Newest first."""
        listed = filter(None, map(self._listed, self._folder.glob(f"*/{BUNDLE}")))
        dated = [(each.origin.time, each) for each in listed if each.origin]
        return [each for _, each in sorted(dated, key=lambda pair: pair[0], reverse=True)]

    def find(self, sha256: str) -> ListedBundle:
        """Raises RequestError."""
        for each in (*self.candidates(), *reversed(self.history())):
            if each.sha256 == sha256:
                return each
        raise RequestError(f"Recipe {self._recipe.name} no longer has bundle {sha256[:12]}")

    def add(self, made: Path, origin: BundleOrigin) -> Bundle:
        """Moves in a folder of the same disk, which holds `BUNDLE` and perhaps `REPORT`."""
        sha256 = Bundle.open(made / BUNDLE).sha256
        with storage_errors(f"keep the bundle in {self._folder}"):
            kept = self._folder / sha256
            # The same bundle again keeps its first origin, but replaces files that may be damaged.
            for name in (_ORIGIN, REPORT):
                with suppress(FileNotFoundError):
                    shutil.copyfile(kept / name, made / name)
            if not (made / _ORIGIN).exists():
                (made / _ORIGIN).write_text(origin.model_dump_json(), encoding="utf-8")
            for path in (*made.rglob("*"), made):
                durable.sync(path)
            durable.make_folder(self._folder)
            shutil.rmtree(kept, ignore_errors=True)
            made.rename(kept)
            durable.sync(self._folder)
        return Bundle.open(kept / BUNDLE)

    def remove(self, sha256: str) -> None:
        """Raises RequestError for any but a candidate that the recipe does not go back to."""
        if sha256 in (each.sha256 for each in self.history()):
            raise RequestError("That bundle is active, or a roll-back leads to it")
        folder = self.find(sha256).folder.parent
        with storage_errors(f"remove {folder}"):
            shutil.rmtree(folder)

    def _listed(self, folder: Path) -> ListedBundle | None:
        try:
            text = (folder / MANIFEST).read_bytes()
            manifest = Manifest.model_validate_json(text)
        except (OSError, ValidationError):
            return None
        sha256, origin = durable.sha256(text), None
        with suppress(OSError, ValidationError):
            origin = BundleOrigin.model_validate_json(
                (self._folder / sha256 / _ORIGIN).read_bytes()
            )
        report = self._folder / sha256 / REPORT
        return ListedBundle(folder, sha256, manifest, origin, report if report.is_file() else None)
