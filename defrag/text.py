"""Text from the cluster, made safe to show."""


def printable(text: str) -> str:
    """Escapes control codes, and the direction marks that would reverse whatever stands beside a name."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
