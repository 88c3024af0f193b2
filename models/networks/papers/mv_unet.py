"""MV-UNet as published: a UNet encoder for every view, T-blocks, and one UNet decoder."""

import torch
from segmentation_models_pytorch.decoders.unet.decoder import UnetDecoder
from segmentation_models_pytorch.encoders import get_encoder
from torch import Tensor, nn

from models.networks.papers.mono import FLAW_PRIOR_LOGIT
from models.networks.papers.pixels import half_precision_in_training, normalised
from models.networks.papers.pretrained import StackedLightsEncoder
from models.networks.papers.reference import reference_frame
from models.networks.tblock import Tile, merge, warp, with_validity

STRIDES_PX = (2, 4, 8, 16, 32)
_ENCODER_CHANNELS = (64, 64, 128, 256, 512)
_DECODER_CHANNELS = (256, 128, 64, 32, 16)


class Encoder(nn.Module):
    """Gives the view's validity, then the ResNet's five scales, each led by its own."""

    def __init__(self, backbone: str, lights: int) -> None:
        super().__init__()
        resnet = get_encoder(backbone.partition(".")[0], in_channels=3 * lights, weights=None)
        self.trunk = StackedLightsEncoder(backbone, resnet)

    def forward(self, images: Tensor, valid: Tensor) -> tuple[Tensor, ...]:
        pixels = normalised(images, valid).flatten(1, 2)
        with half_precision_in_training(self, pixels):
            scales = self.trunk(pixels)
        valid = valid[:, None].float()
        return valid, *(
            with_validity(features.float(), valid, stride)
            for features, stride in zip(scales, STRIDES_PX, strict=True)
        )


class Decoder(nn.Module):
    def __init__(self, kinds: int, in_reference_view: bool) -> None:
        super().__init__()
        self._in_reference_view = in_reference_view
        merged_channels = [2 * channels for channels in _ENCODER_CHANNELS]
        self.decoder = UnetDecoder([0, *merged_channels], _DECODER_CHANNELS)
        self.head = nn.Conv2d(_DECODER_CHANNELS[-1], 1 + kinds, 3, padding=1)
        self.head.get_parameter("bias").data[0] = FLAW_PRIOR_LOGIT

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        valid, *scales = inputs[:-3]
        tile = Tile(*inputs[-3:])
        seen = warp(valid, 1, tile, 1).amax(dim=1)
        if not self._in_reference_view:
            return seen, self._decode(scales, tile)
        frame, frame_from_tile = reference_frame(tile, STRIDES_PX[-1])
        logits = self._decode(scales, frame)
        back = Tile(frame_from_tile[:, None], tile.ys, tile.xs)
        return seen, warp(logits[:, None], 1, back, 1)[:, 0]

    def _decode(self, scales: list[Tensor], frame: Tile) -> Tensor:
        merged = [
            merge(warp(features, stride, frame, stride))
            for features, stride in zip(scales, STRIDES_PX, strict=True)
        ]
        # The decoder reads only the size of its first input.
        canvas = torch.outer(frame.ys, frame.xs)[None, None]
        with half_precision_in_training(self, canvas):
            logits: Tensor = self.head(self.decoder([canvas, *merged]))
        return logits.float()
