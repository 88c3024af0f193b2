"""What the set-up page asks of the daemon, and what it is told."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from cell.commissioning.exposures.metering import FoundExposure
from cell.commissioning.live_picture import Levels
from cell.configuration.lights import Shot
from cell.configuration.schema import Name
from drivers.display.patterns import BLACK, WHITE, Sinusoid, Uniform

ExposureUs = Annotated[float, Field(ge=10, le=1_000_000)]
_Share = Annotated[float, Field(ge=0, le=1)]
_UNIFORM = {"black": BLACK, "grey": Uniform(0.5), "white": WHITE}


class Lighting(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    pattern: Literal["black", "grey", "white", "x", "y"] = Field(
        default="white", description="On the LCD. x is a sinusoid across it, and y one down it."
    )
    periods: float = Field(default=12, ge=0.5, le=200)
    lamps: list[Name] = Field(default=[], max_length=64)
    exposure_us: ExposureUs = 8000

    @classmethod
    def of(cls, shot: Shot) -> "Lighting":
        lit = cls(lamps=sorted(shot.lamps), exposure_us=shot.exposure_us)
        if isinstance(pattern := shot.pattern, Sinusoid):
            return lit.model_copy(update={"pattern": pattern.axis, "periods": pattern.periods})
        return lit.model_copy(update={"pattern": "white" if pattern.level else "black"})

    def shot(self) -> Shot:
        axis: Literal["x", "y"] = "y" if self.pattern == "y" else "x"
        pattern = _UNIFORM.get(self.pattern) or Sinusoid(axis, self.periods)
        return Shot("live", pattern, frozenset(self.lamps), self.exposure_us)


class Look(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    lighting: Lighting = Lighting()
    spot: tuple[_Share, _Share] = Field(
        default=(0.5, 0.5), description="Where focus is measured: across and down the frame."
    )


class SetupWish(BaseModel):
    model_config = ConfigDict(extra="forbid")

    step: Literal["describe", "begin", "look", "search", "end", "take_exposures"]
    recipe: str = ""
    token: str = ""
    """From `begin`. It is all that `look`, `search` and `end` go by."""
    look: Look = Look()
    seen: int = 0


class LivePicture(BaseModel):
    number: int
    look: Look = Field(description="What it was taken with, which may no longer be what is asked.")
    jpeg: str = Field(description="Base64, like the next.")
    marks_png: str
    levels: Levels
    sharpness: float | None = Field(description="Higher is sharper. None if it cannot tell.")
    spot_box: tuple[float, float, float, float] = Field(
        description="Left, top, width and height, as shares of the frame."
    )
    place: str = Field(description="Where the head stands.")
    focus_warning: str | None


class CameraState(BaseModel):
    token: str
    ended_because: str | None = None
    picture: LivePicture | None = Field(default=None, description="Unless it was the one seen.")
    searching: bool = False
    found: list[FoundExposure] | None = Field(default=None, description="By the last search.")


class RecipeInUse(BaseModel):
    exposures_us: dict[str, float]
    switching: bool
    """The daemon is loading the recipe with the file's exposures."""
    problem: str | None
    """Why that failed."""
    change_refusal: str | None
    camera_refusal: str | None
