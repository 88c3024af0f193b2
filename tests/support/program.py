"""Ways to run the `cell` program."""

from typer.testing import CliRunner

from cell.cli.main import app


def invoke(*words, typed=None):
    """In this process. An error that the command does not handle fails the test."""
    return CliRunner().invoke(app, list(map(str, words)), typed, catch_exceptions=False)
