"""What a bundle says about itself."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, model_validator

from models.evidence import Thresholds

ArchitectureName = Literal[
    "shared_trunk",
    "unet",
    "fpn",
    "deeplabv3plus",
    "late_fusion",
    "mv_unet",
    "mv_unet_grid",
    "cnn",
    "resnet50",
    "inception_v3",
    "keras",
]

MONO_VIEW = ("unet", "fpn", "deeplabv3plus")
PAPER_SEGMENTERS = (*MONO_VIEW, "late_fusion", "mv_unet", "mv_unet_grid")
SEGMENTER_BACKBONES = ("resnet18.a1_in1k", "resnet34.a1_in1k")
TILE_CLASSIFIERS = {
    "cnn": "",
    "resnet50": "resnet50.a1_in1k",
    "inception_v3": "inception_v3.tv_in1k",
}
"""Each with its backbone, if it has one."""
SEGMENTER = "mv_unet"
UNFAMILIAR = "unfamiliar"
"""The kind of a flaw that no label taught, and the family of models that look for one."""


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Architecture(_Entry):
    """With the lights and kinds, enough to rebuild the networks for their weights."""

    name: ArchitectureName = "shared_trunk"
    backbone: str = "resnet50.a1_in1k"
    trunk: Literal["frozen", "tuned"] = "frozen"
    segments: bool = True
    """False if the data had no masks, which leaves only the classifiers."""
    unfamiliar: bool = False
    """Whether each light has a second classifier, for flaws of kinds that were never labelled."""


class Tiling(_Entry):
    alignment_px: int = Field(default=8, ge=1, le=64)
    """The graphs take sizes that are multiples of this."""
    halo_px: int = Field(default=64, ge=0, le=512)
    """How far from a pixel either graph looks."""
    view_halo_px: int | None = Field(default=None, ge=0, le=512)
    """How far the view graph looks, if that is further."""
    window_px: tuple[PositiveInt, PositiveInt] | None = None
    """The rows and columns of the view graph's input, if it takes one size only."""
    premerged: bool = False
    """Whether the runtime warps and merges the views, and the face graph only segments."""


class Model(_Entry):
    """One output of the face graph."""

    name: str
    stride_px: int = Field(ge=1)
    outline_from: float | None
    thresholds: Thresholds

    @property
    def seeks_unfamiliar(self) -> bool:
        return self.name.startswith(f"{UNFAMILIAR}:")

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.thresholds.pass_below > self.thresholds.reject_from:
            raise ValueError("pass_below exceeds reject_from")
        return self


class PhotographRange(_Entry):
    """The poorest picture quality among the photographs trained on."""

    bit_depth: int | None = Field(default=None, ge=8, le=16, exclude_if=lambda bits: bits is None)
    """Of the 16-bit files among them."""
    min_brightness: float
    max_clipped_share: float
    min_sharpness: float
    min_grain: float | None = Field(default=None, exclude_if=lambda value: value is None)
    max_contrast: float | None = Field(default=None, exclude_if=lambda value: value is None)
    max_sharpness: float | None = None
    max_black_share: float = 1


class Validation(_Entry):
    """How the fused decision did on the parts that set its thresholds."""

    stated_miss_rate: float
    defective_parts: int
    missed_parts: int
    miss_rate_bound: float
    """One-sided, at 95% confidence."""
    clean_samples: int
    blocked_clean_samples: int


class TrainingOrigin(_Entry):
    data_name: str
    data_sha256: str
    training_parts: int
    validation_parts: int
    seed: int
    steps: int
    torch_version: str
    parts: tuple[str, ...] = ()
    """Those trained or validated on, which therefore cannot qualify the bundle."""
    fingerprints: tuple[
        Annotated[str, Field(pattern=r"^[0-9a-f]{16}( [A-Za-z0-9+/]{171}=)?$")], ...
    ] = ()
    """Of each sample trained or validated on, so that evaluation can tell it from new data."""
    started_from: str | None = Field(default=None, exclude_if=lambda sha256: sha256 is None)
    """The hash of the bundle whose weights were trained further."""


class Manifest(_Entry):
    format_version: Literal[1] = 1
    architecture: Architecture
    tiling: Tiling = Tiling()
    lights: dict[str, str] = Field(min_length=1)
    """Each light's signature by name, in the order that the view graph takes them."""
    mm_per_px: float | None = Field(gt=0)
    kinds: list[str] = Field(min_length=1)
    models: list[Model] = Field(min_length=1)
    simulated_only: bool
    simulated_by_reference: bool = Field(default=False, exclude_if=lambda so: not so)
    """Whether it is simulated only through the good parts, so its networks may know real flaws."""
    photographs: PhotographRange | None = None
    validation: Validation | None = None
    provenance: TrainingOrigin | None = None
    reference_parts: tuple[str, ...] = Field(default=(), exclude_if=lambda parts: not parts)
    """Those that its reference was learned from, which cannot qualify the bundle either."""
    files: dict[str, str] = {}
    """The SHA-256 of each file beside the manifest."""
