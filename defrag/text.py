"""Formats words for people, whether in a terminal or on a page."""


def printable(text: str) -> str:
    """Escapes control codes, and the direction marks that would reverse whatever stands beside a name."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
