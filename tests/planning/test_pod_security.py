import pytest

from tests.disruption.jobs import indexed
from tests.objects import node, running
from tests.offline import plan, waiting_job, why_it_stays
from tests.planning.security_specs import BY_STRICTEST_LEVEL, SPECS, enforcing

LEVELS = ["privileged", "baseline", "restricted"]


def verdict(items, *policy):
    return why_it_stays([node("n1"), enforcing(*policy), *items], "p")


@pytest.mark.parametrize(
    ("name", "strictest"), [(name, level) for level, specs in BY_STRICTEST_LEVEL.items() for name in specs]
)
def test_a_pod_moves_only_at_the_levels_that_admit_it(name, strictest):
    admitting = LEVELS.index(strictest) + 1

    verdicts = [verdict(running("p", "n1", **SPECS[name]), level) for level in LEVELS]

    assert verdicts == [None] * admitting + ["PodSecurity"] * (len(LEVELS) - admitting)


@pytest.mark.parametrize(
    ("name", "level", "version", "reason"),
    [
        ("user 0", "restricted", "v1.22", None),
        ("user 0", "restricted", "v1.23", "PodSecurity"),
        ("a later sysctl", "baseline", "v1.28", "PodSecurity"),
        ("a probe of another host", "baseline", "v1.33", None),
        ("a probe of another host", "baseline", "1.33", "PodSecurity"),
        ("plain", "Baseline", "latest", "PodSecurity"),
    ],
)
def test_the_labels_are_read_as_admission_reads_them(name, level, version, reason):
    assert verdict(running("p", "n1", **SPECS[name]), level, version) == reason


@pytest.mark.parametrize("name", ["privileged", "host PIDs", "an unsafe sysctl", "a plain init container"])
def test_both_the_template_and_what_admission_made_of_it_must_pass(name):
    good, bad = running("p", "n1", **SPECS["hardened"]), running("p", "n1", **SPECS[name])

    assert verdict([good[0], bad[1]], "restricted") == "PodSecurity"
    assert verdict([bad[0], good[1]], "restricted") == "PodSecurity"


@pytest.mark.parametrize(("level", "outcome"), [("baseline", "planned"), ("restricted", "impossible")])
def test_a_gang_that_could_not_come_back_is_not_restarted(level, outcome):
    items = [node("n1"), node("n2"), enforcing(level), *indexed("old", ["n1", "n2"], 4), *waiting_job(8)]

    assert plan(items)["verdict"] == outcome
