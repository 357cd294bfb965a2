"""The failures that end a command with a message instead of a traceback."""


class InputError(Exception):
    """A flag, setting or file is wrong. Exit status 2."""


class ClusterError(Exception):
    """The cluster could not be read or changed. Exit status 1."""
