"""The failures that end a command with a message instead of a traceback."""


class InputError(Exception):
    """A flag, setting or file is wrong. Exit status 2."""


class ClusterError(Exception):
    """The cluster could not be read or changed. Exit status 1."""


class Interrupted(BaseException):
    """This process may write no more, and leaves its plan to the next holder of the Lease. Exit status 1.

    Like KeyboardInterrupt, it passes through handlers that would take it for a failure and undo the plan.
    """


class LeaseLost(Interrupted):
    """The Lease ran out, in an outage or a freeze, but nobody else is known to have it. It may return."""
