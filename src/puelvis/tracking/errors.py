"""How a run can end early. It imports no MLflow, so that an untracked search can use it."""


class Abandoned(Exception):
    """Ends a run early on purpose, as pruning does."""
