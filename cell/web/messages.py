"""What the daemon and the station's process say to each other, one JSON object a line."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from cell.configuration.inspected import Exclusion
from cell.configuration.production import Shift
from cell.configuration.settings import WebSettings
from cell.control.faults import Fault
from cell.control.status import BatchProgress, PartProgress
from cell.daemon.batch_runner import EndedBatch
from cell.daemon.configuration import Configuration
from cell.inspection.judgement import Finding, Verdict
from cell.qualification.known_parts import KnownPart
from cell.web.setup_messages import CameraState, RecipeInUse, SetupWish
from drivers.device import Provenance

MAX_LINE_BYTES = 1 << 22
HEARTBEAT_S = 0.4
PATIENCE_S = 1.5
"""A daemon that is silent for longer counts as lost. static/link.js waits as long."""
LATE = "The request reached the cell late, so it was dropped. Try again"

Plant = Literal[
    "good",
    "dent",
    "bump",
    "inclusion",
    "crater",
    "run",
    "scratch",
    "lack_of_paint",
    "borderline_dent",
]


FirstNetworks = Callable[[Path, Path | None], Path]
"""Makes a bundle in a folder, perhaps from the ImageNet weights in another. It must pickle."""


@dataclass(frozen=True)
class StationConfig:
    """What the station's process is told once."""

    settings: WebSettings
    data_dir: Path
    shifts: tuple[Shift, ...]
    port: int
    open_viewing: bool
    """Only this PC can connect, so looking needs no log-in."""
    ticket: str | None
    """Signs in a visitor to the demo, for as long as it runs."""
    cell: Configuration
    """As the daemon was started with it. Its recipes' files may have changed since."""
    first_networks: FirstNetworks | None = field(default=None, kw_only=True)
    """What a recipe without a bundle starts learning from."""
    screen_port: int | None = field(default=None, kw_only=True)
    """Where others can connect too: the cell's own screen looks here, without a log-in."""


@dataclass(frozen=True)
class Tile:
    """What an operator should know and do now."""

    look: str
    """A verdict, or `ready`, `busy` or `halted`."""
    word: str
    text: str
    part_id: str | None = None
    advice: str = ""
    details: tuple[str, ...] = ()
    """For the technician."""
    unjudged: str | None = None
    """The ID of a part that lies in the fixture without a verdict, if the rest does not say so."""


class Health(BaseModel):
    name: str
    level: Literal["good", "unknown", "warning", "bad"]
    text: str


class LastOutcome(BaseModel):
    id: int
    part_id: str
    verdict: Verdict
    reason: str
    finished_at: datetime
    cycle_s: float | None
    defect_count: int
    defects: list[Finding] = Field(description="The worst few.")
    tolerated: list[Finding] = Field(description="The first few flaws within their limits.")
    inspected_share: float | None = Field(description="Of the visible surface, by the recipe.")
    exclusion_count: int
    exclusions: list[Exclusion] = Field(description="The largest few.")
    faces: list[str] = Field(description="Those with a picture, the worst first.")


class DemoState(BaseModel):
    automatic: bool
    plant: Plant | None = Field(description="What the next part to be started has, if chosen.")
    keeps_part: bool = Field(description="A part that was started stays until `next_part`.")
    plantable: list[Plant]
    faults: dict[str, bool] = Field(description="Whether each is injected.")
    truth: list[str] | None = Field(description="What was planted on the last part.")


class ModelsState(BaseModel):
    in_use: dict[str, str] = Field(description="Each recipe's bundle, if it has one.")
    refused: dict[str, str] = Field(description="Why a recipe keeps the bundle that it had.")
    batch: BatchProgress | None = Field(description="Good or known parts, which are no production.")
    batch_refusal: str | None = Field(description="Why none can begin now.")
    last_batch: EndedBatch | None


class CellState(BaseModel):
    time: datetime
    stamp_s: float = Field(description="On a clock that never steps. Reset and start quote it.")
    state: str = Field(description="PackML's name.")
    turn: int = Field(description="Counts changes of state. Reset and start must quote it.")
    instruction: str
    tile: Tile
    fault: Fault | None
    hold: str | None = Field(description="Why no part is taken until a reset.")
    barred: str | None = Field(description="Why this recipe may not run production.")
    notice: str | None
    recovering: bool
    safe_to_load: bool
    provenance: str | None
    recipe: str
    recipes: list[str]
    setups: dict[str, int] = Field(default={}, description="What each recipe runs now, by ID.")
    camera: Provenance | None = Field(default=None, description="None until it has answered.")
    recipe_refusal: str | None = Field(description="Why no recipe can be chosen now.")
    allow_start: bool
    scanned: str | None
    wanted_part: str | None = Field(description="The reference or known part to load next.")
    part: PartProgress | None
    last: LastOutcome | None
    last_is_current: bool = Field(description="Whether `last` is the part on the table.")
    rejected_id: int | None = Field(default=None, description="Its, if a reviewer has rejected it.")
    health: list[Health]
    models: ModelsState
    demo: DemoState | None


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Press(Strict):
    command: Literal["reset", "start", "stop"]
    turn: int | None = None
    stamp_s: float = 0


class RecipeChoice(Strict):
    recipe: str = Field(max_length=64)


class DemoChange(Strict):
    automatic: bool | None = Field(default=None, description="The simulated operator presses.")
    plant: Plant | None = Field(default=None, description="What the next part will have.")
    next_part: bool = Field(default=False, description="Exchange the part that was inspected.")
    faults: dict[str, bool] = Field(default={}, max_length=100, description="Inject or clear.")


class GoodPartsWish(Strict):
    recipe: str
    good_parts: int


class KnownPartsWish(Strict):
    recipe: str
    known_parts: list[KnownPart]
    bundle: Path
    vouched_unseen: bool


class EndBatch(Strict):
    batch: int


BatchWish = GoodPartsWish | KnownPartsWish | EndBatch


class Order(BaseModel):
    number: int
    actor: str
    sent_s: float
    """On the PC's monotonic clock, which both processes share."""
    wish: Press | RecipeChoice | DemoChange | BatchWish | SetupWish
    action: str | None = None
    details: dict[str, JsonValue] = {}
    """The daemon audits these if it changes something, since the station may not hear of that."""

    @property
    def is_late(self) -> bool:
        return time.monotonic() - self.sent_s > PATIENCE_S


class OrderAnswer(BaseModel):
    number: int
    refusal: str | None
    setup: CameraState | RecipeInUse | None = None


def as_line(message: BaseModel) -> bytes:
    return message.model_dump_json().encode() + b"\n"
