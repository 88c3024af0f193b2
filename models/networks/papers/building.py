"""From an architecture's name to its two graphs."""

from typing import NamedTuple

from torch import nn

from models.evidence import Thresholds
from models.networks.papers import mv_unet
from models.networks.papers.classifiers import TILE_PX, TileClassifiers
from models.networks.papers.merging import FirstView, MeanOfViews, WorstView, classifier_models
from models.networks.papers.mono import ViewSegmenter
from models.runtime.manifest import TILE_CLASSIFIERS, Architecture, Model, Tiling

PaperView = ViewSegmenter | mv_unet.Encoder | TileClassifiers
_EVEN_ODDS = Thresholds(0, 0)


class PaperGraphs(NamedTuple):
    view: PaperView
    face: nn.Module
    models: list[Model]
    tiling: Tiling


def paper_parts(architecture: Architecture, lights: list[str], kinds: int) -> PaperGraphs:
    name, backbone = architecture.name, architecture.backbone
    models = [Model(name=name, stride_px=1, outline_from=0, thresholds=_EVEN_ODDS)]
    tiling = Tiling(alignment_px=mv_unet.STRIDES_PX[-1])
    view: PaperView
    face: nn.Module
    if name in TILE_CLASSIFIERS:
        view, face = TileClassifiers(backbone, len(lights), kinds), WorstView(kinds)
        models = classifier_models(lights, _EVEN_ODDS)
        tiling = Tiling(halo_px=0, window_px=(TILE_PX, TILE_PX))
    elif name in ("mv_unet", "mv_unet_grid"):
        view = mv_unet.Encoder(backbone, len(lights))
        face = mv_unet.Decoder(kinds, in_reference_view=name == "mv_unet")
    elif name == "late_fusion":
        view, face = ViewSegmenter("unet", backbone, len(lights), kinds), MeanOfViews()
    else:
        view, face = ViewSegmenter(name, backbone, len(lights), kinds), FirstView()
    view.trunk.requires_grad_(architecture.trunk == "tuned")
    return PaperGraphs(view, face, models, tiling)
