"""Read every listed file once, for its digest and to see that it is a whole image."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from mcbm.errors import InputError, McbmError
from mcbm.images import decode
from mcbm.progress import Progress
from mcbm.services.activation_extractor.intake.records import Entry, Skipped, some

DAMAGED_FILES = 10
DAMAGED_SHARE = 0.05

_THREADS = 4
_BATCH = 64


def check_damage(damaged: Sequence[Skipped], total: int) -> None:
    """Stop if so many of the `total` image files are unreadable that the rest would misrepresent the data."""
    if len(damaged) > min(max(DAMAGED_FILES, DAMAGED_SHARE * total), total / 2):
        [(reason, _)] = Counter(file.reason for file in damaged).most_common(1)
        raise InputError(
            f"{len(damaged):,} of {total:,} images cannot be read, which is too many to skip. "
            f"{some([file.path for file in damaged if file.reason == reason])}: {reason} "
            "Repair or remove them, then run again."
        )


def read_files(entries: list[Entry], progress: Progress) -> list[Skipped]:
    """Fill in the digest of every sound image, and return the files that are not one."""
    batches = [entries[start : start + _BATCH] for start in range(0, len(entries), _BATCH)]
    damaged: list[Skipped] = []
    pool = ThreadPoolExecutor(_THREADS)
    try:
        for done, found in enumerate(pool.map(_read_batch, batches), start=1):
            damaged += found
            progress.update("Checking images", min(done * _BATCH, len(entries)), len(entries))
    finally:
        pool.shutdown(cancel_futures=True)
    return damaged


def _read_batch(entries: list[Entry]) -> list[Skipped]:
    damaged = []
    for entry in entries:
        try:
            data = decode.read_bytes(entry.path)
            decode.probe(data)
            entry.digest = hashlib.sha256(data).hexdigest()
        except McbmError as error:
            damaged.append(Skipped(entry.name, str(error)))
    return damaged
