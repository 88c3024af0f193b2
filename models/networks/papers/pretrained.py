"""Whole ImageNet networks, where the default model keeps only the first stages of one."""

from torch import Tensor, nn

from models.networks.trunk import Pretrained


class StackedLightsEncoder(Pretrained):
    """A ResNet that takes every light at once, three channels each."""

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Features at strides 2, 4, 8, 16 and 32."""
        return list(self.stages(pixels))[1:]

    def fitted(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        lights = self.stages.state_dict()["conv1.weight"].shape[1] // 3
        return weights | {"conv1.weight": weights["conv1.weight"].repeat(1, lights, 1, 1) / lights}


class TrunkPerLight(Pretrained):
    stages: nn.ModuleList

    def train(self, mode: bool = True) -> "TrunkPerLight":
        """Batch statistics stay ImageNet's: a few tiles of one product would be a poor estimate."""
        return super().train(False)

    def fitted(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        lights = range(len(self.stages))
        return {f"{light}.{name}": values for light in lights for name, values in weights.items()}
