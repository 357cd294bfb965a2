"""`defrag report`."""

import sys

from defrag.capacity.survey import survey
from defrag.cli.options import Files, Invocation, with_invocation
from defrag.cli.terminal import plural, progress
from defrag.policy.decide import decide
from defrag.policy.waiting import find_waiting
from defrag.report.page import page


@with_invocation("report")
def report(invocation: Invocation, files: Files = None) -> None:
    """Print one HTML page about the cluster."""
    with progress("Reading the cluster") as say:
        situation = invocation.situation(files)
        counted = survey(situation.snapshot, invocation.settings)
        counted.require_levels()
        queue = find_waiting(situation)
        say(f"Planning for {plural(len(queue), 'gang')}")
        html = page(situation.snapshot, counted, list(decide(situation, queue)))
    # As bytes, because the page says that it is UTF-8 whatever the locale.
    sys.stdout.buffer.write(html.encode())
