"""`defrag report`."""


def report() -> None:
    raise NotImplementedError
