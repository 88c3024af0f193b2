"""The inspection cell. docs/architecture.md gives its layers."""

import os
from pathlib import Path

# The gauge's matrices are small, and between them BLAS's threads would spin on the networks' cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

EXAMPLES = Path(__file__).with_name("examples")
"""The shipped settings, recipes and calibration: `config/` in a checkout."""
