"""A data set in a bucket: copied to a scratch folder, and from there read like any other."""

import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

from mcbm.artifacts.data import Dataset
from mcbm.errors import InputError, McbmError, NotFoundError, TooLargeError
from mcbm.images.stored import StoredPhotos
from mcbm.progress import Progress
from mcbm.services.activation_extractor.preparation import LocalPhotos, Prepared, prepare
from mcbm.services.orchestrator.runs.request import OBJECT, files_of, locate
from mcbm.settings.run import FitSettings
from mcbm.settings.service import OrchestratorSettings, S3Settings
from mcbm.store import Blobs, FolderBlobs, Ref, Store
from mcbm.store.s3 import S3Blobs
from mcbm.text_files import read_table

_MAX_FILE_BYTES = 2 * 2**30


def upload(prepared: Prepared, store: Store, progress: Progress) -> Ref[Dataset]:
    """Put in `store` whatever it lacks of a data set, photos included."""
    photos = prepared.catalog.photos
    StoredPhotos(store.blobs).add([photo.digest for photo in photos], LocalPhotos(photos), progress)
    return prepared.save(store)


def import_data(
    address: str, settings: FitSettings, server: OrchestratorSettings, s3: S3Settings, store: Store, progress: Progress
) -> Ref[Dataset]:
    def bucket(where: str) -> tuple[S3Blobs, str]:
        name, key = locate(where, server)
        return S3Blobs(s3.model_copy(update={"bucket": name})), key

    with tempfile.TemporaryDirectory(prefix="mcbm-") as scratch:
        files = {}
        for setting, path in files_of(settings).items():
            name = path.as_posix()
            source, key = (store.blobs, name) if re.fullmatch(OBJECT, name) else bucket(name)
            files[setting] = Path(scratch, setting + path.suffix)
            files[setting].write_bytes(_get(source, key))

        blobs, key = bucket(address)
        root = Path(scratch, "data")
        table = key.lower().endswith((".csv", ".tsv"))
        folder = key.rpartition("/")[0] if table else key
        _download(blobs, folder, root, server.max_data_gb, progress)
        try:
            data = _checked_table(root / key) if table else root / key
            return upload(prepare(data, settings.model_copy(update=files), progress), store, progress)
        except McbmError as error:
            raise type(error)(str(error).replace(str(root), str(blobs))) from None


def _download(blobs: S3Blobs, folder: str, root: Path, max_gb: float, progress: Progress) -> None:
    sizes = blobs.sizes(folder)
    if not sizes:
        raise NotFoundError(f"There is nothing under {blobs}/{folder}. Check the address.")
    if sum(sizes.values()) > max_gb * 1e9 or max(sizes.values()) > _MAX_FILE_BYTES:
        raise TooLargeError(
            f"{blobs}/{folder} holds more than {max_gb:g} GB (MCBM_MAX_DATA_GB), or a file of more than 2 GB. "
            "Give the images a folder of their own."
        )
    local, pool = FolderBlobs(root), ThreadPoolExecutor(8)
    try:
        for done, _ in enumerate(pool.map(lambda name: local.put(name, _get(blobs, name)), sizes), start=1):
            progress.update("Copying images", done, len(sizes))
    finally:
        pool.shutdown(cancel_futures=True)


def _checked_table(table: Path) -> Path:
    """A CSV may name any file, and here those would be the server's."""
    for row in read_table(table, ["path", "label"]):
        path = PurePosixPath(row["path"].replace("\\", "/"))
        if path.is_absolute() or ".." in path.parts:
            raise InputError(f"{table}, line {row.line}: in a bucket, a path must lead to a file below the CSV.")
    return table


def _get(blobs: Blobs, name: str) -> bytes:
    if (data := blobs.get(name)) is None:
        raise NotFoundError(f"{blobs}/{name} does not exist. Check the address.")
    return data
