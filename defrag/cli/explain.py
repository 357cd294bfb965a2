"""`defrag explain`."""


def explain() -> None:
    raise NotImplementedError
