"""Training that starts from a bundle's weights, rather than from random heads."""

import math
from collections.abc import Sequence
from pathlib import Path

from safetensors.torch import load_file

from models.data.images import DataError
from models.networks.network import Network
from models.runtime.bundle import HEAD_WEIGHTS, KNOWN_ANSWER, TRUNK_WEIGHTS, Bundle, BundleError
from models.runtime.known_answer import KNOWN_ANSWER_TOLERANCE, known_answer_error
from models.runtime.manifest import UNFAMILIAR, Manifest, TrainingOrigin
from models.training.examples import Example
from models.training.export import torch_scorer


def open_start(folder: Path) -> Bundle:
    """A whole bundle, or its heads alone."""
    start = Bundle.open(folder, [KNOWN_ANSWER])
    if HEAD_WEIGHTS not in start.manifest.files:
        raise BundleError(f"{folder} was imported, and has no weights to train further.")
    return start


def trained_network(start: Bundle, trunk_weights: Path | None) -> Network:
    manifest = start.manifest
    network = Network(manifest.architecture, list(manifest.lights), manifest.kinds).eval()
    if TRUNK_WEIGHTS in manifest.files:
        network.view.trunk.stages.load_state_dict(load_file(start.folder / TRUNK_WEIGHTS))
    else:
        network.view.trunk.load_pretrained(trunk_weights)
    network.load_head_weights(load_file(start.folder / HEAD_WEIGHTS))
    scorer = torch_scorer(network, manifest)
    if known_answer_error(start.folder / KNOWN_ANSWER, manifest, scorer) > KNOWN_ANSWER_TOLERANCE:
        raise BundleError(
            f"{start.folder}: the models' scores for their known input are off, so they were "
            "trained on other ImageNet weights than these."
        )
    return network


def require_fit(start: Manifest, examples: Sequence[Example], kinds: Sequence[str]) -> None:
    """The heads have one input for each light and one output for each kind."""
    first = examples[0]
    same_pitch = math.isclose(first.mm_per_px or 0, start.mm_per_px or 0, rel_tol=0.01)
    if first.lights != start.lights or not same_pitch:
        raise DataError(f"{first.entry.image}: its lights or pitch differ from the bundle's.")
    if new := sorted(set(kinds) - set(start.kinds)):
        raise DataError(f"The bundle does not know the kind {new[0]}. Train without --from.")
    # Its thresholds would be set without them, and nothing would tell that they now pass.
    if lost := sorted(set(start.kinds) - {*kinds, UNFAMILIAR}):
        raise DataError(f"The data has no {lost[0]}, which the bundle would forget. Add some.")
    if start.architecture.segments != any(example.flaws for example in examples) and (
        start.kinds != [UNFAMILIAR]
    ):
        has = "with" if start.architecture.segments else "without"
        raise DataError(f"The bundle learned {has} masks, and so must go on {has} them.")


def inherited(origin: TrainingOrigin, start: Bundle) -> TrainingOrigin:
    """What taught the starting bundle can neither qualify nor test this one."""
    earlier = start.manifest.provenance or origin
    return origin.model_copy(
        update={
            "started_from": start.sha256,
            "parts": tuple(sorted({*origin.parts, *earlier.parts})),
            "fingerprints": tuple(sorted({*origin.fingerprints, *earlier.fingerprints})),
        }
    )
