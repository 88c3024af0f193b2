"""Each paper's optimiser, crops and loss."""

from functools import partial

from models.networks.papers.classifiers import TILE_PX
from models.runtime.architectures import MONO_VIEW, TILE_CLASSIFIERS
from models.training.losses import assess_unlocated
from models.training.method import Method
from models.training.papers.augmentation import cut_tile, cut_views
from models.training.papers.losses import assess_pixels, assess_tiles, assess_unlocated_tiles

_SEGMENTER_RATE = 5e-4
_MOST_VIEWS = 8
# These two pool over their whole input, so their crops are the size of a view. Trained on less,
# FPN draws every outline too thick.
_WIDE_CROPS = ("fpn", "deeplabv3plus")


def paper_method(name: str) -> Method:
    if name in TILE_CLASSIFIERS:
        # The paper names no optimiser. The CNN's dense layer has 93,312 inputs, so it steps gently.
        return Method(
            head_rate=1e-4 if name == "cnn" else 1e-3,
            trunk_rate=1e-4,
            weight_decay=0,
            crop_px=TILE_PX,
            gpu_crops=16,
            cpu_crops=8,
            cut=cut_tile,
            assess_located=assess_tiles,
            assess_unlocated=assess_unlocated_tiles,
        )
    wide = name in _WIDE_CROPS
    return Method(
        head_rate=_SEGMENTER_RATE,
        trunk_rate=_SEGMENTER_RATE,
        weight_decay=0.01,
        crop_px=640 if wide else 128,
        gpu_crops=6 if wide else 64 if name in MONO_VIEW else 32,
        cpu_crops=4 if wide else 10,
        cut=partial(cut_views, most_views=1 if name in MONO_VIEW else _MOST_VIEWS),
        assess_located=assess_pixels,
        assess_unlocated=assess_unlocated,
    )
