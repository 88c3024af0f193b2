"""From labelled data to a bundle. Needs the `train` extra."""

import os

# Read when torch is first imported. Spinning threads slow training many times over on a PC that
# is also doing something else.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
