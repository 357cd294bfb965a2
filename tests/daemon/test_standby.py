"""What a replica without the Lease does with its schedule."""

from types import SimpleNamespace

from defrag.daemon.loop import Daemon
from defrag.settings import Settings


def test_a_standby_does_not_save_a_turn_of_the_schedule_for_when_it_takes_over():
    daemon, turns = Daemon(None, Settings(schedule="0 3 * * *")), iter([False, True])
    daemon._cycle_is_due.set()

    daemon._plan(SimpleNamespace(wait=lambda seconds: next(turns)))

    assert not daemon._cycle_is_due.is_set()
