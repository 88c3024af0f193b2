"""Where the checkout's own files lie."""

from pathlib import Path

ROOT = next(each for each in Path(__file__).parents if (each / "pyproject.toml").exists())
CONFIG = ROOT / "config"
