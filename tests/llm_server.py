"""A server that speaks the OpenAI protocol and answers from the pixels that it is sent.

It cuts each grid into tiles, finds each tile among known images, and answers with that image's attributes. It shares
no code with mcbm. A tile that is cropped to a place matches no known image, so there the drawn sample's parts are
told by their colours. Use it as `with LlmServer(Album(...)) as server:`, and pass `server.url` to --llm-url.
"""

import base64
import csv
import hashlib
import io
import json
import math
import random
import re
import threading
import time
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from PIL import Image
from scipy.ndimage import uniform_filter

from mcbm.services.cli.drawn_sample import CLASSES

SIDE = 24
PRICES = {"input": 2.0, "output": 8.0}
COLOURS = {
    "red circle": (220, 30, 30),
    "blue square": (30, 70, 220),
    "green triangle": (30, 160, 60),
    "yellow star": (245, 205, 20),
    "purple heart": (135, 45, 185),
}
HTTP_FAULTS = {
    "429": (429, "rate_limit_exceeded"),
    "quota": (429, "insufficient_quota"),
    "500": (500, "server_error"),
    "filter": (400, "content_policy_violation"),
    "redirect": (307, "moved"),
}


class Album:
    """Known images, cropped as the backbone crops them, and the attributes of each."""

    def __init__(self, attributes, crop=0.95):
        self.paths, self.attributes = list(attributes), list(attributes.values())
        self._known = signatures([self._small(path, crop) for path in self.paths])

    @classmethod
    def of_sample(cls, folder, crop=0.95):
        return cls({path: set(CLASSES[path.parent.name]) for path in sorted(folder.rglob("*.jpg"))}, crop)

    @classmethod
    def of_table(cls, table):
        """Every column but path, label and split is an attribute."""
        rows = list(csv.DictReader(table.read_text().splitlines()))
        columns = [name for name in rows[0] if name not in ("path", "label", "split")]
        return cls({table.parent / row["path"]: {f"{name} {row[name]}" for name in columns} for row in rows})

    @staticmethod
    def _small(path, crop):
        with Image.open(path) as image:
            half, (x, y) = crop * min(image.size) / 2, (side / 2 for side in image.size)
            return image.convert("RGB").resize((SIDE, SIDE), Image.BOX, (x - half, y - half, x + half, y + half))

    def find(self, grid, count, columns):
        return (signatures(tiles_of(grid, count, columns)) @ self._known.T).argmax(1).tolist()


def tiles_of(grid, count, columns):
    cell = grid.width // columns
    corners = [(tile % columns * cell, tile // columns * cell) for tile in range(count)]
    return [grid.resize((SIDE, SIDE), Image.BOX, (x + 2, y + 2, x + cell - 2, y + cell - 2)) for x, y in corners]


def lit_parts(tile):
    """The drawn parts that a tile shows undimmed."""
    pixels = np.asarray(tile, np.float32)
    return {part for part, colour in COLOURS.items() if (np.abs(pixels - colour).max(2) < 60).sum() >= 3}


def signatures(images):
    """Local contrast, which dimming hardly changes, without the corner where a tile's number is."""
    logs = np.log(np.stack([np.asarray(image, np.float32) for image in images]) + 8)
    detail = logs - uniform_filter(logs, (1, 3, 3, 1))
    detail[:, :6, :7] = 0
    flat = detail[:, 1:-1, 1:-1].reshape(len(images), -1)
    return flat / (np.linalg.norm(flat, axis=1, keepdims=True) + 1e-9)


def image_tokens(image):
    scale = min(1, 768 / min(image.size))
    return 85 + 170 * math.ceil(image.width * scale / 512) * math.ceil(image.height * scale / 512)


def text_tokens(text):
    """Roughly as real tokenisers cut it: short runs of letters, digits or punctuation."""
    return len(re.findall(r" ?[A-Za-z_]{1,8}| ?\d{1,3}| ?[^\w\s]{1,4}|\n", text))


class LlmServer(ThreadingHTTPServer):
    """`fault(number, kind)` names what goes wrong with a call of kind trial, naming or labelling, or gives None."""

    request_queue_size = 512

    def __init__(self, album, *, error=0.0, latency=0.0, shift=0, key=None, most_images=2, fault=None, rename=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.album, self.error, self.latency, self.shift, self.key = album, error, latency, shift, key
        self.most_images, self.fault = most_images, fault or (lambda number, kind: None)
        self.rename = rename or (lambda name, prompt, number: name)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.lock, self.calls, self.bills, self.busy, self.busiest = threading.Lock(), [], [], 0, 0
        self.closed = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closed.set()
        self.shutdown()
        self.socket.close()

    def handle_error(self, request, address):
        with suppress(ConnectionError):  # clients time out and are killed
            raise

    def tokens(self, kind=None):
        return sum(bill["input"] + bill["output"] for bill in self.bills if kind in (None, bill["kind"]))

    @property
    def cost(self):
        return sum(bill[side] * price for bill in self.bills for side, price in PRICES.items()) / 1e6

    def complete(self, body, headers):
        parts = body["messages"][0]["content"] if "messages" in body else []
        prompt = "\n".join(part["text"] for part in parts if part["type"] == "text")
        prompt = re.sub(
            r'Is (".*") visible in this image.*', r"Concept A: \1\nAnswer for tiles 1 to 1, in rows of 1", prompt
        )
        files = [base64.b64decode(part["image_url"]["url"].split(",")[1]) for part in parts if "image_url" in part]
        kinds = {"Answer for tiles": "labelling", "first group": "naming", "What colour": "trial"}
        kind = next((kind for cue, kind in kinds.items() if cue in prompt), "embedding")
        digests = [hashlib.sha256(file).hexdigest() for file in files]
        with self.lock:
            number = len(self.calls)
            call = {"kind": kind, "prompt": prompt, "images": digests, "headers": headers, "time": time.monotonic()}
            self.calls.append(call | {"parameters": set(body)})
        fault = self.fault(number, kind)
        if self.key and headers.get("authorization") != f"Bearer {self.key}":
            return 401, {"error": {"code": "invalid_api_key", "message": f"Bad key: {headers.get('authorization')}"}}
        if fault in HTTP_FAULTS:
            return HTTP_FAULTS[fault][0], {"error": {"type": HTTP_FAULTS[fault][1], "message": fault}}
        if fault == "error as 200":
            return 200, {"error": {"code": 503, "message": "No provider is free."}}
        if len(files) > self.most_images:
            return 400, {"error": {"message": f"At most {self.most_images} image(s) may be provided in one request."}}
        if kind == "embedding":
            vectors = [[random.Random(f"{text}{i}").gauss(0, 1) for i in range(32)] for text in body["input"]]
            self.bills.append({"kind": kind, "input": len(vectors), "output": 0})
            data = [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]
            return 200, {"data": data[::-1], "usage": {"prompt_tokens": len(vectors)}}

        images = [] if fault == "blind" else [Image.open(io.BytesIO(file)) for file in files]
        text = self._answer(kind, prompt, images, fault, random.Random(prompt + digests[-1]), number)
        schema = json.dumps(body.get("response_format", ""), separators=(",", ":"))
        limit = body.get("max_tokens") or body["max_completion_tokens"]
        used = {"input": sum(map(image_tokens, images)) + text_tokens(prompt + schema), "output": text_tokens(text)}
        cut = fault == "length" or used["output"] > limit
        used["output"] = 10 * limit if fault == "overrun" else min(used["output"], limit)
        self.bills.append(used | {"kind": kind, "request": (prompt, *digests)})
        if fault == "timeout":
            self.closed.wait(60)
        message = {"role": "assistant", "content": "" if fault == "empty" else text}
        if fault == "refusal":
            message = {"role": "assistant", "content": None, "refusal": "I cannot help with that."}
        return 200, {
            "choices": [{"index": 0, "message": message, "finish_reason": "length" if cut else "stop"}],
            "usage": {"prompt_tokens": used["input"], "completion_tokens": used["output"]},
        }

    def _answer(self, kind, prompt, images, fault, rng, number):
        if kind == "trial":
            red, green, blue = images[0].getpixel((99, 99)) if images else (0, 0, 0)
            return json.dumps({"colour": "purple" if min(red, blue) > green + 50 else "grey"})
        count, columns = map(int, re.search(r"to (\d+), in rows of (\d+)", prompt).groups())
        if "tile is cropped" in prompt:
            shown = [lit_parts(tile) for tile in tiles_of(images[-1], count, columns)]
        else:
            shown = [self.album.attributes[index] for index in self.album.find(images[-1], count, columns)]
        if kind == "naming":
            strong = int(re.search(r"first group is tiles 1 to (\d+)", prompt)[1])
            lead = Counter(name for names in shown[:strong] for name in names)
            lead.subtract(name for names in shown[strong:] for name in names)
            name = max(sorted(lead), key=lead.get, default="")
            return json.dumps({"name": name and self.rename(name, prompt, number), "kind": "part"})
        shown = shown[self.shift :] + shown[: self.shift]
        grids = []
        for letter, name in re.findall(r'^Concept ([A-Z]): "(.*?)(?: #\d+)?"$', prompt, re.MULTILINE):
            truths = [(name in names) != (rng.random() < self.error) for names in shown]
            words = ["unsure" if fault == "unsure" else "yes" if truth else "no" for truth in truths]
            answers = [f'"{tile}":"{word}"' for tile, word in enumerate(words, start=1)]
            wrong = {"short": answers[:-1], "long": [*answers, f'"{count + 1}":"no"'], "repeat": [*answers, '"1":"no"']}
            grids.append(f'"{letter}":{{{",".join(wrong.get(fault, answers))}}}')
        return f"{{{','.join(grids)}}}"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        server, start = self.server, time.monotonic()
        sent = self.rfile.read(length := int(self.headers["content-length"]))
        if len(sent) < length:
            return
        with server.lock:
            server.busy += 1
            server.busiest = max(server.busiest, server.busy)
        status, reply = server.complete(json.loads(sent), {name.lower(): value for name, value in self.headers.items()})
        time.sleep(max(0, start + server.latency - time.monotonic()))
        with server.lock:
            server.busy -= 1
        data = json.dumps(reply).encode()
        self.send_response(status)
        extra = {429: {"Retry-After": "0.3"}, 307: {"Location": f"{server.url}/elsewhere"}}.get(status, {})
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **extra}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass
