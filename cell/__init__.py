"""The inspection cell. docs/architecture.md gives its layers."""

from pathlib import Path

EXAMPLES = Path(__file__).with_name("examples")
"""The shipped settings, recipes and calibration: `config/` in a checkout."""
