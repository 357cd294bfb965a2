from hypothesis import given
from hypothesis import strategies as st

from defrag.export.aliases import aliases

WORDS = st.text("0129apz", min_size=1, max_size=6) | st.just("podgroup")
NAMES = st.builds(lambda first, rest: "-".join([first, *rest]), WORDS, st.lists(WORDS, max_size=3))


@given(st.sets(NAMES.filter(lambda name: not name[0].isdigit() and name != "podgroup"), max_size=30))
def test_aliases_are_distinct_and_sort_as_the_names_do(names):
    alias_of = aliases(names)

    assert [alias_of[name] for name in sorted(names)] == sorted(set(alias_of.values()))


def test_a_name_made_of_others_still_is():
    alias_of = aliases(["llama-7b", "workers", "llama-7b-workers-12"])

    assert alias_of["llama-7b-workers-12"] == f"{alias_of['llama-7b']}-{alias_of['workers']}-12"


def test_an_alias_owes_nothing_to_the_spelling():
    assert set(aliases(["apollo", "gemini"]).values()) == set(aliases(["bert", "llama"]).values())


def test_numbers_are_replaced_and_compare_as_before():
    alias_of = aliases(["9", "80", "48213"])

    assert 48213 < int(alias_of["9"]) < int(alias_of["80"]) < int(alias_of["48213"])


def test_no_part_of_an_address_or_a_uid_is_taken_for_an_ordinal():
    alias_of = aliases(["ip-10-20-30-40.internal", "10.20.30.40", "0a1b2c3d-4455-4677-8899-0a1b2c3d4e5f"])

    assert not [part for part in ("20", "30", "40", "4455", "8899") if part in str(alias_of.values())]
