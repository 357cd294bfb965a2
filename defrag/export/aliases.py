"""Aliases sort as the names did, because that order breaks the planner's ties.

Names are replaced word by word, so one that is made of others (`JOBSET-ROLE-0`, `POD-VOLUME`) still is. An
alias is its word's rank among all words: nothing of the spelling goes into it.
"""

import re
from bisect import bisect_right
from collections.abc import Collection, Iterator

from defrag.export.vocabulary import NAMESPACES

_IMPLICIT = "podgroup"
"""This starts the names of the groups that Volcano makes by itself."""
_PART = re.compile(r"[^/_]+")
_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_ADDRESS = r"[0-9]{1,3}(?:-[0-9]{1,3}){3}"
_WORD = re.compile(rf"(?:{_UUID}|{_ADDRESS}|(?P<kept>(?<=-)[0-9]{{1,4}}|^{_IMPLICIT}(?=-))|[^-.]+)(?![^-.])")


def aliases(names: Collection[str]) -> dict[str, str]:
    parts = {part for name in names for part in _PART.findall(name)}.difference(NAMESPACES)
    # A number stays a number, for the selectors that compare them.
    integers = sorted(filter(_INTEGER.fullmatch, parts), key=lambda each: (int(each), each))
    of_part = {each: str(10**6 + rank) for rank, each in enumerate(integers)}
    words, kept = set[str](), {"0"}
    for part in (worded := parts.difference(integers)):
        for match in _WORD.finditer(part):
            (kept if match["kept"] else words).add(match[0])
    of_word = dict(_ranked(words, sorted(kept)))
    of_part |= {part: _WORD.sub(lambda word: word["kept"] or of_word[word[0]], part) for part in worded}
    return {name: _PART.sub(lambda part: of_part.get(part[0], part[0]), name) for name in names}


def _ranked(words: Collection[str], kept: list[str]) -> Iterator[tuple[str, str]]:
    width = len(str(len(words)))
    for rank, word in enumerate(sorted(words)):
        yield word, f"{_stem(word, kept)}{rank:0{width}}x"


def _stem(word: str, kept: list[str]) -> str:
    """Puts the alias between the same two kept words as the word."""
    if not "0" <= word[0] <= "9":
        return "a" if word < _IMPLICIT else "z"
    after = bisect_right(kept, word)
    below, above = kept[after - 1], kept[after] if after < len(kept) else ""
    return f"{below}0000x" if above.startswith(below) else f"{below}x"
