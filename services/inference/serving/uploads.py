"""The images in an HTTP request."""

from collections.abc import AsyncGenerator, Callable

from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

from mcbm.errors import InputError
from mcbm.services.inference.reading import as_text
from mcbm.services.inference.serving.batcher import Upload
from mcbm.services.inference.serving.handler import upload_deadline
from mcbm.services.inference.serving.limits import MAX_REQUEST_BYTES


class _Parser(MultiPartParser):
    spool_max_size = MAX_REQUEST_BYTES  # A user's photo never touches the disk.


async def read_uploads(request: Request, received: Callable[[int], None]) -> list[Upload]:
    """The multipart fields named `image`, or else the body itself. `received` is told the size so far."""

    async def chunks() -> AsyncGenerator[bytes]:
        size = 0
        async for chunk in request.stream():
            received(size := size + len(chunk))
            yield chunk

    try:
        async with upload_deadline():
            if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
                return await _fields(request, chunks())
            body = b"".join([chunk async for chunk in chunks()])
    except MultiPartException as error:
        raise InputError(f"The form cannot be read: {error.message} Send a file in the field `image`.") from None
    except ClientDisconnect:
        raise InputError("The upload was cut short. Send it again.") from None
    if not body:
        raise InputError("The request's body is empty. Send a file in the multipart field `image`.")
    return [Upload("", body)]


async def _fields(request: Request, chunks: AsyncGenerator[bytes]) -> list[Upload]:
    form = await _Parser(request.headers, chunks).parse()
    uploads = []
    for field, value in form.multi_items():
        if field != "image":
            # Ignoring it would answer another question than the one asked, such as without an intervention.
            raise InputError(f"The form has a field {field[:80]!r}. Send only `image`, with options in the query.")
        if not isinstance(value, UploadFile):
            raise InputError("The field `image` holds text, and the server fetches no URL or path. Attach the file.")
        with value.file as file:
            uploads.append(Upload(as_text(value.filename or ""), file.read()))
    return uploads
