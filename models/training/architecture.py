"""Which network the user's options ask for."""

from typing import Literal

from models.runtime.bundle import BundleError
from models.runtime.manifest import (
    PAPER_SEGMENTERS,
    SEGMENTER_BACKBONES,
    TILE_CLASSIFIERS,
    Architecture,
)

DEFAULT_MODEL = "default"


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
