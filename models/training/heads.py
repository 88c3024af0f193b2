"""A bundle without its frozen ImageNet trunk: our own weights only, small enough to commit."""

import shutil
from pathlib import Path

from models.runtime.bundle import (
    HEAD_WEIGHTS,
    KNOWN_ANSWER,
    REFERENCE,
    Bundle,
    BundleError,
    replacing,
    write_manifest,
)
from models.training.export import export_graphs
from models.training.fine_tuning import trained_network

_OWN_FILES = (HEAD_WEIGHTS, KNOWN_ANSWER)


def save_heads(bundle_folder: Path, out_folder: Path) -> None:
    whole = Bundle.open(bundle_folder, _OWN_FILES)
    if whole.manifest.architecture.trunk != "frozen":
        raise BundleError(f"{bundle_folder} has a tuned trunk, which its heads cannot do without.")
    with replacing(out_folder) as staging:
        _copy_own_files(whole, staging)
        write_manifest(staging, whole.manifest)


def assemble_bundle(heads_folder: Path, out_folder: Path, trunk_weights: Path | None) -> None:
    """The known answer comes from training, so a trunk other than the original is refused."""
    heads = Bundle.open(heads_folder, _OWN_FILES)
    network = trained_network(heads, trunk_weights)
    with replacing(out_folder) as staging:
        _copy_own_files(heads, staging)
        export_graphs(network, heads.manifest, staging)


def _copy_own_files(source: Bundle, target: Path) -> None:
    for name in source.manifest.files.keys() & {*_OWN_FILES, REFERENCE}:
        shutil.copyfile(source.folder / name, target / name)
