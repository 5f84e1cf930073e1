"""How the names of classes and concepts are compared."""

import unicodedata


def tidy(name: str) -> str:
    """The name as it is kept."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def loosely(name: str) -> str:
    """Equal for names that a reader would take for one."""
    return tidy(unicodedata.normalize("NFKC", name)).casefold()
