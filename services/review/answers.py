"""Yes, no and "cannot tell", as people and their spreadsheets write them."""

import re

from mcbm.artifacts.labels import ABSENT, PRESENT, UNLABELLED

PERSON = "a person"

_WORDS = {
    PRESENT: "yes|y|1|true|t|present|\N{CHECK MARK}|\N{HEAVY CHECK MARK}|wahr|vrai|verdadero",
    ABSENT: "no|n|0|false|f|absent|falsch|faux|falso",
    UNLABELLED: "|?|??|-|unsure|not sure|uncertain|unclear|unknown|maybe|skip|don't know|can't tell|cannot tell"
    "|n/a|na|#n/a|nan|null",
}
_MEANINGS = {word: value for value, words in _WORDS.items() for word in words.split("|")}
_DECIMALS = re.compile(r"(?<=^[01])(\.0+|,00?)?(e[-+]?0+)?$")  # as in 1.0, or NumPy's 1.000e+00


def answer(cell: str) -> int | None:
    """PRESENT, ABSENT or UNLABELLED; None for any other word, even "x", which some write for yes and some for no."""
    word = " ".join(cell.casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").split())
    return _MEANINGS.get(_DECIMALS.sub("", word.rstrip(".!") or word))
