"""Writing to a terminal. Results go to standard output, and everything else to standard error."""

import re
import sys


def plain(text: str) -> str:
    """Names come from users and models. Control characters in them must not steer the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", "\N{REPLACEMENT CHARACTER}", text)


def complain(message: str) -> None:
    sys.stderr.write("Error: " + "\n".join(map(plain, message.splitlines())) + "\n")
