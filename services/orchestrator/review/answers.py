"""Yes, no and "cannot tell", as people and their spreadsheets write them."""

from mcbm.artifacts.labels import ABSENT, PRESENT, UNLABELLED

PERSON = "a person"

_WORDS = {
    PRESENT: "yes|y|1|1.0|1,0|1.00|true|t|present|\N{CHECK MARK}|\N{HEAVY CHECK MARK}|wahr|vrai|verdadero",
    ABSENT: "no|n|0|0.0|0,0|0.00|false|f|absent|falsch|faux|falso",
    UNLABELLED: "|?|??|-|unsure|not sure|uncertain|unclear|unknown|maybe|skip|don't know|can't tell|cannot tell"
    "|n/a|na|#n/a|nan|null",
}
_MEANINGS = {word: value for value, words in _WORDS.items() for word in words.split("|")}


def answer(cell: str) -> int | None:
    """PRESENT, ABSENT or UNLABELLED; None for any other word, even "x", which some write for yes and some for no."""
    word = " ".join(cell.casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").split())
    return _MEANINGS.get(word.rstrip(".!") or word)
