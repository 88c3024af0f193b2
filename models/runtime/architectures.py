"""The networks that a bundle may hold."""

from typing import Literal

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
