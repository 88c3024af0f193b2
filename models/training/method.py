"""What differs between the ways that networks are trained."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from models.runtime.manifest import Model
from models.training.crops import CropPlan, TrainingCrop
from models.training.examples import Example
from models.training.losses import BatchLoss


@dataclass(frozen=True)
class Method:
    head_rate: float
    trunk_rate: float
    weight_decay: float
    """AdamW's settings."""
    crop_px: int
    gpu_crops: int
    cpu_crops: int
    """In a batch. On a CPU, crops with several views come in half the number."""
    cut: Callable[[Example, CropPlan], TrainingCrop]
    assess_located: Callable[[Sequence[Model], Sequence[Tensor], Tensor, Tensor], BatchLoss]
    assess_unlocated: Callable[[Model, Tensor, Tensor, Tensor], BatchLoss]
