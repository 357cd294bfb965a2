"""These failures end a command with a message instead of a traceback."""


class InputError(Exception):
    """A flag, setting or file is wrong. The exit status is 2."""


class ClusterError(Exception):
    """The cluster could not be read or changed. The exit status is 1."""


class Interrupted(BaseException):
    """This process may write no more, and leaves its plan to the next holder of the Lease.

    Like KeyboardInterrupt, it passes through handlers that would take it for a failure and undo the plan.
    The exit status is 1.
    """


class LeaseLost(Interrupted):
    """The Lease ran out, in an outage or a freeze, but nobody else is known to have it. It may return."""
