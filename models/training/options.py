"""The options of a training run, and the network that they ask for. Needs no torch."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from models.runtime.bundle import BundleError
from models.runtime.manifest import (
    PAPER_SEGMENTERS,
    SEGMENTER_BACKBONES,
    TILE_CLASSIFIERS,
    Architecture,
)

DEFAULT_MODEL = "default"


def can_train() -> bool:
    """Whether the `train` extra is installed."""
    return all(map(find_spec, ("torch", "timm", "onnx", "safetensors")))


@dataclass(frozen=True)
class TrainingOptions:
    minutes: float | None = None
    """For the whole run. With neither this nor `steps`, an easy set ends before the default."""
    steps: int | None = None
    seed: int = 0
    miss_rate: float | None = None
    backbone: str | None = None
    trunk: Literal["frozen", "tuned"] | None = None
    """Without these two, the model's own."""
    trunk_weights: Path | None = None
    model: str = DEFAULT_MODEL
    lights: tuple[str, ...] = ()
    """Those of the data's lights to learn from, if not all."""
    good_only: bool = False
    """Learn from the good parts alone, with synthetic flaws."""
    unfamiliar: bool = False
    """Beside the labelled kinds, send flaws of any other kind to review."""
    start: Path | None = None
    """A bundle, or its heads, to train further. It settles the networks, lights and kinds."""

    def check(self) -> None:
        """Raises BundleError."""
        if self.minutes is not None and not 0 < self.minutes <= 10_000:
            raise BundleError("--minutes must be above 0 and at most 10000")
        chosen = self.backbone, self.trunk, self.lights, self.unfamiliar
        if self.start and (any(chosen) or self.model != DEFAULT_MODEL):
            raise BundleError(
                "--from takes the networks and lights from its bundle, so not --model, "
                "--backbone, --trunk, --light or --unfamiliar"
            )
        if self.miss_rate is not None and self.good_only:
            raise BundleError(
                "--miss-rate needs defective parts to count misses on, so not --good-only"
            )
        if self.miss_rate is not None and not 0 < self.miss_rate <= 0.5:
            raise BundleError("--miss-rate is a share above 0 and at most 0.5, such as 0.02")


def choose_architecture(
    model: str, backbone: str | None, trunk: Literal["frozen", "tuned"] | None
) -> Architecture:
    """Whatever is not given is the model's own default."""
    name = model.casefold().replace("-", "_")
    chosen = {key: value for key, value in (("backbone", backbone), ("trunk", trunk)) if value}
    if name == DEFAULT_MODEL:
        return Architecture.model_validate(chosen)
    if name in PAPER_SEGMENTERS:
        backbones: tuple[str, ...] = SEGMENTER_BACKBONES
    elif name in TILE_CLASSIFIERS:
        backbones = (TILE_CLASSIFIERS[name],)
    else:
        names = ", ".join([DEFAULT_MODEL, *PAPER_SEGMENTERS, *TILE_CLASSIFIERS]).replace("_", "-")
        raise BundleError(f"unknown model {model}; choose from {names}")
    if name == "cnn" and chosen:
        raise BundleError("cnn learns from scratch, so it takes neither --backbone nor --trunk")
    if backbone and backbone not in backbones:
        raise BundleError(f"{model} takes the backbone {' or '.join(backbones)}, not {backbone}")
    segments = name in PAPER_SEGMENTERS
    defaults = {"backbone": backbones[0], "trunk": "tuned" if segments else "frozen"}
    return Architecture.model_validate({"name": name, "segments": segments} | defaults | chosen)
