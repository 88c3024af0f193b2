"""The mono-view segmenters, from segmentation-models-pytorch."""

import segmentation_models_pytorch as smp
from segmentation_models_pytorch.decoders.deeplabv3.decoder import ASPPSeparableConv
from torch import Tensor, nn

from models.networks.papers.imagenet import (
    StackedLightsEncoder,
    half_precision_in_training,
    normalised,
)
from models.networks.tblock import with_validity

_LIBRARY_MODELS = {"unet": smp.Unet, "fpn": smp.FPN, "deeplabv3plus": smp.DeepLabV3Plus}
# About one pixel in 150 of a training crop is a flaw. Starting there saves plain BCE many steps.
FLAW_PRIOR_LOGIT = -5.0


def library_model(name: str, backbone: str, lights: int, kinds: int) -> nn.Module:
    model: nn.Module = _LIBRARY_MODELS[name](
        encoder_name=backbone.partition(".")[0],
        encoder_weights=None,
        in_channels=3 * lights,
        classes=1 + kinds,
    )
    model.get_parameter("segmentation_head.0.bias").data[0] = FLAW_PRIOR_LOGIT
    for module in model.modules():
        if isinstance(module, ASPPSeparableConv):
            _start_from_centre_tap(module.get_parameter("0.0.weight").data)
    return model


def _start_from_centre_tap(kernels: Tensor) -> None:
    """The widest atrous taps reach past a training crop, and must add no noise in a whole frame."""
    centre = kernels[..., 1, 1].clone()
    kernels.zero_()[..., 1, 1] = centre


class ViewSegmenter(nn.Module):
    """Segments each view alone, and gives its logits after its validity."""

    def __init__(self, name: str, backbone: str, lights: int, kinds: int) -> None:
        super().__init__()
        model = library_model(name, backbone, lights, kinds)
        self.trunk = StackedLightsEncoder(backbone, model.get_submodule("encoder"))
        self.decoder = model.get_submodule("decoder")
        self.head = model.get_submodule("segmentation_head")

    def forward(self, images: Tensor, valid: Tensor) -> tuple[Tensor, ...]:
        pixels = normalised(images, valid).flatten(1, 2)
        with half_precision_in_training(self, pixels):
            logits = self.head(self.decoder([pixels, *self.trunk(pixels)]))
        return (with_validity(logits.float(), valid[:, None].float(), 1),)
