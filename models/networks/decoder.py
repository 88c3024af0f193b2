"""The face graph: MV-UNet's decoder, and each classifier's worst view of every place."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.evidence import UNSEEN_LOGIT
from models.networks.encoder import CHANNELS, CLASSIFIER_STRIDE_PX, STRIDES_PX
from models.networks.layers import convolution, double, logits
from models.networks.tblock import Tile, merge, votes, warp

# Finer than the classifiers' own cells, so that no peak falls between two samples.
CLASSIFIER_GRID_STRIDE_PX = 4


class Segmenter(nn.Module):
    def __init__(self, kinds: int) -> None:
        super().__init__()
        full, fine, middle, coarse = (2 * channels for channels in CHANNELS)
        self.coarse = convolution(coarse, 64)
        self.context = nn.Sequential(
            convolution(64, 64, dilation=2), convolution(64, 64, dilation=2)
        )
        self.middle = nn.Sequential(convolution(64 + middle, 32, size=1), convolution(32, 32))
        self.fine = nn.Sequential(convolution(32 + fine, 24, size=1), convolution(24, 32))
        self.outline = nn.Sequential(convolution(8 + full, 8), logits(8, 1))
        self.region = logits(32, 1, prior=-3)
        self.kinds = logits(32, kinds)

    def forward(self, full: Tensor, fine: Tensor, middle: Tensor, coarse: Tensor) -> Tensor:
        coarse = self.coarse(coarse)
        middle = self.middle(torch.cat([double(coarse + self.context(coarse)), middle], dim=1))
        fine = self.fine(torch.cat([double(middle), fine], dim=1))
        outline = self.outline(torch.cat([functional.pixel_shuffle(fine, 2), full], dim=1))
        defect = outline + double(self.region(fine))
        return torch.cat([defect, double(double(self.kinds(middle)))], dim=1)


class FaceDecoder(nn.Module):
    def __init__(self, classifiers: int, kinds: int, segments: bool) -> None:
        super().__init__()
        self._classifiers = classifiers
        self._outputs = 1 + kinds
        self.segmenter = Segmenter(kinds) if segments else None

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """From the view graph's outputs as batch × views × …, then the fields of a `Tile`.

        Gives how well each pixel is seen, MV-UNet's logits, then each classifier's.
        """
        classified, *scales = inputs[:-3]
        tile = Tile(*inputs[-3:])
        warped = [
            warp(features, stride, tile, stride)
            for features, stride in zip(scales, STRIDES_PX, strict=False)
        ]
        seen = warped[0][:, :, :1].amax(dim=1)
        classifiers = self._worst_views(classified, tile)
        if self.segmenter is None:
            return seen, *classifiers
        return seen, self.segmenter(*(merge(scale) for scale in warped)), *classifiers

    def _worst_views(self, classified: Tensor, tile: Tile) -> list[Tensor]:
        vote, scores = votes(
            warp(classified, CLASSIFIER_STRIDE_PX, tile, CLASSIFIER_GRID_STRIDE_PX)
        )
        maps = []
        for classifier in range(self._classifiers):
            first = classifier * self._outputs
            defect = scores[:, :, first : first + 1] + (1 - vote) * UNSEEN_LOGIT
            # The views that show a defect best have most say in naming it.
            say = (defect + vote.clamp(min=1e-30).log()).detach().softmax(dim=1)
            kinds = (scores[:, :, first + 1 : first + self._outputs] * say).sum(dim=1)
            maps.append(torch.cat([defect.amax(dim=1).clamp(min=UNSEEN_LOGIT), kinds], dim=1))
        return maps
