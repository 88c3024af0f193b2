"""Runs each of its arguments as a `cell` command line, in one process to spare the imports."""

import shlex
import sys

from cell.cli.main import app

if __name__ == "__main__":
    for line in sys.argv[1:]:
        status = app(shlex.split(line), standalone_mode=False)
        # These have done all their work when they end with 1, for a target that was missed.
        if status and not (line.startswith(("bench", "qualify", "reference")) and status == 1):
            sys.exit(f"`cell {line}` ended with status {status}")
