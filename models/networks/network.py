"""The two graphs of a bundle, as one trainable module."""

from typing import TYPE_CHECKING

from torch import Tensor, nn

from models.evidence import Thresholds
from models.networks.decoder import CLASSIFIER_GRID_STRIDE_PX, FaceDecoder
from models.networks.encoder import ViewEncoder
from models.networks.trunk import Trunk
from models.runtime.manifest import SEGMENTER, UNFAMILIAR, Architecture, Model, Tiling

if TYPE_CHECKING:
    from models.networks.papers.building import PaperView

_TRUNK = "view.trunk."


class Network(nn.Module):
    view: "ViewEncoder | PaperView"
    face: nn.Module
    models: list[Model]
    tiling: Tiling

    def __init__(self, architecture: Architecture, lights: list[str], kinds: list[str]) -> None:
        super().__init__()
        self.architecture = architecture
        if architecture.name == "shared_trunk":
            self._build_shared_trunk(architecture, lights, kinds)
        else:
            # segmentation-models-pytorch is slow to import, and the default has no use for it.
            from models.networks.papers.building import paper_parts

            parts = paper_parts(architecture, lights, len(kinds))
            self.view, self.face, self.models, self.tiling = parts

    def _build_shared_trunk(
        self, architecture: Architecture, lights: list[str], kinds: list[str]
    ) -> None:
        self.tiling = Tiling(alignment_px=16, view_halo_px=144, premerged=architecture.segments)
        trunk = Trunk(architecture.backbone).requires_grad_(architecture.trunk == "tuned")
        families = [UNFAMILIAR, "classifier"] if architecture.unfamiliar else ["classifier"]
        self.view = ViewEncoder(
            trunk, len(lights), len(kinds), architecture.segments, len(families)
        )
        self.face = FaceDecoder(len(lights) * len(families), len(kinds), architecture.segments)
        even_odds = Thresholds(0, 0)
        self.models = [
            Model(
                name=f"{family}:{light}",
                stride_px=CLASSIFIER_GRID_STRIDE_PX,
                outline_from=None,
                thresholds=even_odds,
            )
            for light in lights
            for family in families
        ]
        """The face graph's outputs after `seen`, before validation sets their thresholds."""
        if architecture.segments:
            self.models.insert(
                0, Model(name=SEGMENTER, stride_px=1, outline_from=0, thresholds=even_odds)
            )

    def head_weights(self) -> dict[str, Tensor]:
        weights = self.state_dict()
        return {name: weights[name] for name in weights if not name.startswith(_TRUNK)}

    def load_head_weights(self, weights: dict[str, Tensor]) -> None:
        self.load_state_dict(self.view.trunk.state_dict(prefix=_TRUNK) | weights)
