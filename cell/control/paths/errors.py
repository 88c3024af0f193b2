"""Why there is no plan."""


class PlanError(Exception):
    """The message names the cause and the remedy."""
