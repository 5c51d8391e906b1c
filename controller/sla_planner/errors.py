"""Failures that a person can mend. Each message names the cause and the fix, and is shown without a traceback."""


class PlannerError(Exception):
    """A check or a run failed."""

    exit_code = 1


class InputError(PlannerError):
    """A policy, a file or an option is wrong."""

    exit_code = 2
