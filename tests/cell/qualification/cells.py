"""A small simulated cell on disk, with scripted models that know each part."""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import yaml

from cell.daemon import checkup, daemon, device_factory
from cell.daemon.configuration import load_configuration
from cell.records.audit import read_audit
from cell.records.reader import Records, Search
from cell.simulation import operator
from cell.simulation.known_parts import known_part
from drivers.device import Provenance
from drivers.sim.cell import SimulatedCell
from drivers.sim.devices.camera import SimulatedCamera
from models.runtime.bundle import Bundle, write_manifest
from models.runtime.manifest import TrainingOrigin
from tests.cell.line.cells import rest
from tests.support.bench import ScriptedInference, any_part
from tests.support.program import invoke
from tests.support.stored_parts import make_bundle, make_judgement

REFERENCES = [
    {"part_id": "SIM-good-9", "verdict": "OK"},
    {"part_id": "SIM-bad-9", "verdict": "NOK"},
]
PICTURE = cv2.imencode(".jpg", np.full((40, 60, 3), 90, np.uint8))[1].tobytes()
KNOWN = """part,label,size_mm
SIM-good-1,good,
SIM-good-2,good,
SIM-bad-1,scratch,7
SIM-bad-2,dent,3
"""


class Models(ScriptedInference):
    def __init__(self, plant, recipes):
        super().__init__()
        self.view_s, self._plant = 0, plant
        self.bundle = next(iter(recipes.values())).models.name

    async def start(self):
        if failure := self._plant.load_failures.get(self.bundle):
            raise failure
        self.running = True

    async def finish(self):
        plant = self._plant
        await plant.before_verdict(self)
        plant.judged_by.append(self.bundle)
        judgement = make_judgement(plant.verdict_of(plant.loaded), score=plant.score)
        return replace(judgement, conditions=plant.conditions, pictures={"top": PICTURE})


class Plant:
    """Made in the current folder."""

    def __init__(self, patch):
        self.loaded, self.verdicts, self.judged_by, self.load_failures = "", {}, [], {}
        self.score, self.conditions = -4.0, {"brightness:white": 100.0, "blur_px": 1.0}
        self.bundle = make_bundle(Path("bundle"))
        self.write_recipe()
        simulated = {"driver": "simulated", "timeout_s": 30}
        settings = {
            "recipes": ["plate.yaml"],
            "camera": simulated,
            "panel": simulated | {"poll_s": 0.01},
            "simulation": {"time_scale": 0, "part_type": "brushed_plate"},
            "storage": {"data_dir": "data", "min_free_mb": 0},
        }
        Path("cell.yaml").write_text(yaml.safe_dump(settings))
        Path("known.csv").write_text(KNOWN)
        self._patch = patch
        for module in (checkup, daemon):
            patch(module, "ChildInference", lambda recipes, *_: Models(self, recipes))
        patch(device_factory, "SimulatedCell", partial(SimulatedCell, render=False))
        patch(operator, "known_part", self._load)

    async def before_verdict(self, models):
        pass

    def verdict_of(self, part_id):
        scripted = self.verdicts.get(part_id)
        return scripted.pop(0) if scripted else "NOK" if "bad" in part_id else "OK"

    def write_recipe(self, references=(), **changes):
        recipe = {
            "name": "plate",
            "models": "bundle",
            "lights": [{"name": "white", "kind": "white"}],
            "sides": [
                {"name": "top", "faces": [{"name": "top"}], "views": [{"name": "a", "face": "top"}]}
            ],
            "qualification": {
                "criteria": {"min_parts": 2, "runs": 2},
                "reference_parts": list(references),
            },
        }
        Path("plate.yaml").write_text(yaml.safe_dump(recipe | changes))

    def fit_real_camera(self):
        connect = SimulatedCamera.connect

        async def connect_as_real(camera):
            return replace(await connect(camera), provenance=Provenance.REAL)

        self._patch(SimulatedCamera, "connect", connect_as_real)

    def _load(self, simulation, part_id):
        if not part_id.startswith("SIM-"):
            return known_part(simulation, part_id)
        self.loaded = part_id
        return any_part()


def train_on(bundle, *parts):
    counts = dict.fromkeys(("training_parts", "validation_parts", "seed", "steps"), 1)
    names = dict.fromkeys(("data_name", "data_sha256", "torch_version"), "x")
    provenance = TrainingOrigin(**counts, **names, parts=parts)
    write_manifest(bundle.folder, bundle.manifest.model_copy(update={"provenance": provenance}))
    return Bundle.open(bundle.folder)


def cell(line, status=0, config=True):
    words = [*line.split(), *(["--config", "cell.yaml"] if config else [])]
    result = invoke(*words)
    assert result.exit_code == status, result.output
    return result


def told(line, status=0):
    return json.loads(cell(f"{line} --json", status).stdout)


def stored(folder="data"):
    with Records.open(Path(folder)) as records:
        return list(records.search(Search()))


def audited(action):
    with Records.open(Path("data")) as records:
        return list(read_audit(records.database, action=action))


@asynccontextmanager
async def serving(*overrides):
    with daemon.open_daemon(load_configuration(Path("cell.yaml"), overrides)) as running:
        running.device_set.simulation.load_part(any_part())
        async with asyncio.TaskGroup() as group:
            group.create_task(running.serve())
            try:
                await rest(running)
                yield running
            finally:
                running.sequencer.shut_down("the test")


async def until(running, condition):
    async with asyncio.timeout(60):
        return await running.sequencer.status.wait_for(condition)
