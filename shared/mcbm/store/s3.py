"""A bucket of MinIO, or of any S3 endpoint, as a back end."""

import io
import time
from collections.abc import Callable
from typing import TypeVar

import urllib3
from minio import Minio
from minio.error import InvalidResponseError, S3Error, ServerError

from mcbm.errors import InputError, UnavailableError
from mcbm.settings.service import S3Settings
from mcbm.store.blobs import check_name

T = TypeVar("T")
_PASSING = (urllib3.exceptions.HTTPError, InvalidResponseError, ServerError)


class S3Blobs:
    """A call is repeated for `patience` seconds, so that work in hand outlives a restart of the store."""

    def __init__(self, settings: S3Settings, patience: float = 300) -> None:
        self._bucket, self._patience, url = settings.bucket, patience, settings.endpoint
        # The SDK's own pool waits five minutes for a connection, and retries without knowing our patience.
        pool = urllib3.PoolManager(maxsize=32, retries=False, timeout=urllib3.Timeout(connect=5, read=60))
        try:
            self._client = Minio(
                str(url).removeprefix(f"{url.scheme}://"),
                access_key=settings.access_key,
                secret_key=settings.secret_key.get_secret_value(),
                secure=url.scheme == "https",
                region=settings.region,
                http_client=pool,
            )
        except ValueError as error:
            raise InputError(f"MCBM_S3_ENDPOINT or MCBM_S3_REGION cannot be used: {error}.") from None

    def __str__(self) -> str:
        return f"s3://{self._bucket}"

    def create(self) -> None:
        """Make the bucket, unless it exists."""

        def make() -> None:
            if not self._client.bucket_exists(self._bucket):
                self._client.make_bucket(self._bucket)

        self._call(make, harmless="BucketAlreadyOwnedByYou")

    def get(self, name: str) -> bytes | None:
        def read() -> bytes:
            with self._client.get_object(self._bucket, check_name(name)) as response:
                return response.read()

        return self._call(read)

    def put(self, name: str, data: bytes) -> None:
        self._call(
            lambda: self._client.put_object(
                self._bucket, check_name(name), io.BytesIO(data), len(data), part_size=64 * 2**20
            )
        )

    def has(self, name: str) -> bool:
        return self._call(lambda: self._client.stat_object(self._bucket, check_name(name))) is not None

    def names(self, folder: str) -> list[str]:
        return sorted(self.sizes(folder))

    def sizes(self, folder: str) -> dict[str, int]:
        """Every name below `folder`, with its length in bytes."""
        prefix = f"{check_name(folder).rstrip('/')}/".lstrip("/")

        def listed() -> dict[str, int]:
            found = self._client.list_objects(self._bucket, prefix, recursive=True)
            return {item.object_name: item.size or 0 for item in found if item.object_name and not item.is_dir}

        return self._call(listed) or {}

    def delete(self, name: str) -> None:
        self._call(lambda: self._client.remove_object(self._bucket, check_name(name)))

    def _call(self, request: Callable[[], T], harmless: str = "NoSuchKey") -> T | None:
        """The request's result, or None if it ends in the `harmless` error."""
        deadline, pause = time.monotonic() + self._patience, 0.05
        while True:
            try:
                return request()
            except S3Error as error:
                if error.code == harmless:
                    return None
                cause = f"{error.code}: {error.message}"
                if error.response.status < 500 and error.code not in ("RequestTimeout", "NoSuchUpload"):
                    raise UnavailableError(
                        f"{self} refused a request ({cause}). Check MCBM_S3_BUCKET and the S3 credentials."
                    ) from None
            except _PASSING as error:
                cause = str(error)[:200]
            if time.monotonic() + pause > deadline:
                raise UnavailableError(f"{self} cannot be reached ({cause}). Finished work is kept: try again later.")
            time.sleep(pause)
            pause = min(2 * pause, 2)
