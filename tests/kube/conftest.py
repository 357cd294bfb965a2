from tests.cli.conftest import defrag, save

__all__ = ["defrag", "save"]
