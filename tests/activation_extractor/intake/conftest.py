import hashlib
import io

import pytest
from PIL import Image

from mcbm.progress import Silent
from mcbm.services.activation_extractor.intake import read_catalog


class Data(Silent):
    """A data set under construction, which also collects the notes from reading it."""

    def __init__(self, root):
        self.root = root
        self.notes = []

    def note(self, message):
        self.notes.append(message)

    def write(self, name, contents):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents)
        return path

    def image(self, name, showing=None):
        buffer = io.BytesIO()
        Image.frombytes("L", (8, 4), hashlib.sha256(ascii(showing or name).encode()).digest()).save(buffer, "PNG")
        return self.write(name, buffer.getvalue())

    def fill(self, *folders, count=5):
        for folder in folders:
            for index in range(count):
                self.image(f"{folder}/{index}.png")

    def table(self, header, rows):
        """Write a CSV, and an image for the first cell of each row that lacks one."""
        for row in rows:
            if not (self.root / row[0]).exists():
                self.image(row[0])
        return self.write("labels.csv", "\n".join([header, *(",".join(row) for row in rows)]).encode())

    def read(self, path=None, seed=0, **shares):
        return read_catalog(path or self.root, seed=seed, progress=self, **shares)


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    return Data(tmp_path / "data")
