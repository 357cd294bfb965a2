"""Node selectors that are joined, as a replacement's, a Reservation's and a template's are."""

from itertools import combinations, product

from defrag.kube.selectors import NodeSelector, NodeTerm, Requirement, intersection

TERMS = [
    NodeTerm(),
    NodeTerm((Requirement("pool", "In", ("a",)),)),
    NodeTerm((Requirement("pool", "NotIn", ("a",)),)),
    NodeTerm(match_fields=(Requirement("metadata.name", "NotIn", ("n1",)),)),
]
SELECTORS = [None, *(NodeSelector(terms) for size in (1, 2) for terms in combinations(TERMS, size))]


def matched(selector):
    nodes = product(("n1", "n2"), "ab")
    return {(name, pool) for name, pool in nodes if not selector or selector.matches(name, {"pool": pool})}


def test_an_intersection_matches_the_nodes_that_both_match_and_has_a_term():
    for first, second in product(SELECTORS, repeat=2):
        both = intersection(first, second)

        assert matched(both) == matched(first) & matched(second)
        assert both is None or both.node_selector_terms
