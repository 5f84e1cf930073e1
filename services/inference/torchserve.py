"""A TorchServe archive, and the handler that it calls."""

import io
import json
import re
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from mcbm.artifacts.model import Model
from mcbm.errors import InputError, McbmError
from mcbm.numerics.cpus import follow_cpu_quota
from mcbm.services.inference.explanation import Explanation
from mcbm.services.inference.predictor import Predictor
from mcbm.services.inference.question import Question
from mcbm.services.inference.reading import Input
from mcbm.services.inference.serving.query import from_form
from mcbm.services.inference.serving.sources import StoreSource
from mcbm.serving.access import Access, api_key
from mcbm.serving.http.status import status_of
from mcbm.store import FolderBlobs, Ref, Store

_ENTRY = "from mcbm.services.inference.torchserve import Handler\n\nhandle = Handler()\n"
_CONFIG = "minWorkers: 1\nmaxWorkers: 1\nbatchSize: 8\nmaxBatchDelay: 1\n"
_IMAGE_FIELDS = ("image", "data", "body")


def archive_name(name: str) -> str:
    """A model's name, in the characters that TorchServe allows."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip("_.-") or "model"


def archive(model: Model, name: str, ref: Ref[Model] | None = None) -> bytes:
    """The contents of a .mar file. It holds this model alone: no earlier one, and no training image.

    `ref` keeps the `model_version` of a model that an earlier mcbm stored, whose digest saving again would change.
    """
    name = archive_name(name)
    manifest = {
        "runtime": "python",
        "model": {"modelName": name, "modelVersion": "1.0", "handler": "handler.py", "configFile": "config.yaml"},
        "description": f"Made by mcbm {version('mcbm')}, which must be installed where it is served.",
    }
    with tempfile.TemporaryDirectory() as scratch:
        store = Store(files := FolderBlobs(Path(scratch)))
        store.link(f"models/{name}", saved := store.save(model))
        store.link("origin", ref or saved)
        files.put("MAR-INF/MANIFEST.json", json.dumps(manifest, indent=2).encode())
        files.put("handler.py", _ENTRY.encode())
        files.put("config.yaml", _CONFIG.encode())
        # Not compressed: that takes seconds, and weights hardly shrink.
        with ZipFile(buffer := io.BytesIO(), "w") as mar:
            for path in sorted(files.root.rglob("*")):
                mar.write(path, path.relative_to(files.root))
    return buffer.getvalue()


class Handler:
    """TorchServe calls it once without requests to load the model, and then with each batch.

    TorchServe's own tokens differ between replicas and expire, so the handler also honours `MCBM_API_KEY`.
    """

    _predictor: Predictor
    _access: Access

    def __call__(self, requests: list[dict[str, Any]] | None, context: Any) -> list[str] | None:
        if requests is None:
            follow_cpu_quota()
            source = StoreSource(store := Store(FolderBlobs(Path(context.system_properties["model_dir"]))))
            (name,) = source.names()
            self._predictor = Predictor(store.load(source.current(name)), name, store.find("origin"))
            self._predictor.warm_up()
            self._access = Access(key=api_key())
            return None
        items = [self._read(request, context.get_all_request_header(index)) for index, request in enumerate(requests)]
        sound = [item for item in items if not isinstance(item, McbmError)]
        answers = iter(self._predictor.answer([image for image, _ in sound], [question for _, question in sound]))
        return [
            _reply(context, index, item if isinstance(item, McbmError) else next(answers))
            for index, item in enumerate(items)
        ]

    def _read(self, request: dict[str, Any], headers: dict[str, Any]) -> tuple[Input, Question] | McbmError:
        fields = dict(request)
        data = next((fields.pop(name) for name in _IMAGE_FIELDS if name in fields), None)
        texts = {name.lower(): value for name, value in headers.items() if isinstance(value, str)}
        try:
            self._access.check(texts.get("authorization"))
            if not isinstance(data, bytes | bytearray):  # Text must never be taken for a path.
                raise InputError("The request has no image. Send a file as the body, or in the field `image`.")
            question = self._predictor.question(**from_form(fields))
        except McbmError as error:
            return error
        image = self._predictor.read(bytes(data))
        return image if isinstance(image, McbmError) else (image, question)


def _reply(context: Any, index: int, result: Explanation | McbmError) -> str:
    context.set_response_content_type(index, "application/json")
    if isinstance(result, Explanation):
        return result.to_json()
    context.set_response_status(status_of(result), "Refused", index)
    return json.dumps({"detail": str(result)})
