"""Find, check and decode images. Training and serving share this decoder, so both see the same pixels."""

import contextlib
import functools
import importlib
import io
import os
import re
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageFile, ImageOps, TiffImagePlugin

from mcbm.errors import InputError, McbmError, NotFoundError, TooLargeError

MAX_BYTES = 64 * 2**20
MAX_PIXELS = 120_000_000
MAX_ASPECT = 200
MAX_DEPTH = 32
# HEIC and DICOM files are found so that they can be refused by name instead of passing unnoticed.
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff"}
    | {".ppm", ".pgm", ".pbm", ".pnm", ".heic", ".heif", ".dcm", ".dicom"}
)

_LITTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "thumbs.db", "desktop.ini"}
# Each group but the first two is named after the Pillow plugin that reads it. No other plugin is ever run.
_SIGNATURE = re.compile(
    rb"(?P<DICOM>.{128}DICM)|(?P<HEIC>.{4}ftyp(?:mif1.{4,20}?)?he[iv][cxms])|(?P<Avif>.{4}ftyp(?:avi[fs]|mif1))"
    rb"|(?P<Jpeg>\xff\xd8\xff)|(?P<Png>\x89PNG\r\n\x1a\n)|(?P<WebP>RIFF.{4}WEBP)|(?P<Gif>GIF8[79]a)"
    rb"|(?P<Tiff>II[*+]\0|MM\0[*+])|(?P<Bmp>BM.{13}\0\0\0)|(?P<Ppm>P[1-6]\s+[\d#])",
    re.DOTALL,
)


def is_litter(name: str) -> bool:
    """Whether a file or folder is hidden, or is one that operating systems and notebooks leave behind."""
    return name.startswith(".") or name.lower() in _LITTER


def find_files(folder: Path) -> list[Path]:
    """Every file under a folder, sorted, without litter. Links are followed unless they lead back up."""
    if not folder.is_dir():
        raise NotFoundError(f"There is no folder {folder}. Check the path.")

    def walk(here: Path, above: frozenset[Path], depth: int) -> Iterator[Path]:
        real = here.resolve()
        if real in above:
            return
        if depth > MAX_DEPTH:
            raise TooLargeError(f"{here} is more than {MAX_DEPTH} folders deep. Move its images further up.")
        try:
            with os.scandir(here) as listing:
                entries = sorted((entry for entry in listing if not is_litter(entry.name)), key=lambda e: e.name)
        except OSError as error:
            raise InputError(f"Cannot list {here}: {error.strerror}. Check its permissions.") from error
        for entry in entries:
            path = here / entry.name
            if path.is_dir() if entry.is_symlink() else entry.is_dir():
                yield from walk(path, above | {real, *real.parents}, depth + 1)
            else:
                yield path

    return list(walk(folder, frozenset(), 0))


def is_image(path: Path) -> bool:
    """Whether a file claims to be an image: by its suffix or, where its name gives no type, by its first bytes."""
    suffix = path.suffix.lower()
    if suffix in SUFFIXES or re.fullmatch(r"\.[a-z][a-z0-9]{0,6}", suffix) or not path.is_file():
        return suffix in SUFFIXES
    try:
        with path.open("rb") as file:
            return _SIGNATURE.match(file.read(132)) is not None
    except OSError:
        return False


def find_images(folder: Path) -> list[Path]:
    """Every image under a folder, sorted, without litter."""
    return [path for path in find_files(folder) if is_image(path)]


def read_bytes(path: Path) -> bytes:
    """An image file's contents, refused unread if too large. As with `decode`, errors leave the path to the caller."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError("The path is not a file.")
        _check_length(status.st_size)
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError, ValueError) as error:
        raise NotFoundError("The file does not exist, or is a link to one that does not.") from error
    except OSError as error:
        raise InputError(f"The file cannot be read: {error.strerror}.") from error


def probe(data: bytes) -> None:
    """Refuse what `decode` would, as far as that shows without decoding the pixels."""
    with _damage_reported():
        _open(data)


def decode(data: bytes, min_side: int | None = None) -> Image.Image:
    """The first frame as a person sees it: upright, in 8-bit sRGB, over white, and without metadata.

    With `min_side`, a large JPEG is decoded at a reduced size whose short side is still at least twice that.
    """
    with _damage_reported():
        image = _open(data)
        if min_side:
            image.draft(None, (2 * min_side, 2 * min_side))
        deep_colour = image.mode == "RGB" and bool(image.tile) and ";16" in str(image.tile[0].args)
        _load_upright(image)
        # Pillow keeps only the high byte of 16-bit colour, which leaves 12-bit data almost black.
        if deep_colour and image.format in ("PNG", "TIFF") and (high := np.asarray(image)).max() < 16:
            return _to_eight_bits(high.astype(np.uint16) << 8 | np.asarray(_low_bytes(data)))
        return _to_srgb(image)


def as_seen(image: Image.Image) -> Image.Image:
    """What `decode` gives for a lossless file of a caller's image, which is left as it is."""
    _check_size(image)
    with _damage_reported():
        image.load()
        with contextlib.suppress(Exception):  # as in `_load_upright`
            if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
                image = ImageOps.exif_transpose(image)
        return _to_srgb(image)


@contextlib.contextmanager
def _damage_reported() -> Iterator[None]:
    try:
        yield
    except (McbmError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise TooLargeError("The image has too many pixels. Scale it down.") from error
    except Exception as error:  # Pillow's parsers raise a dozen kinds on bad bytes.
        raise InputError(f"The image is truncated or damaged ({error}). Replace it with a sound copy.") from error


def _check_length(length: int) -> None:
    if length > MAX_BYTES:
        raise TooLargeError(f"The file is too large: the limit is {MAX_BYTES // 2**20} MB. Save a smaller copy.")


def _check_size(image: Image.Image) -> None:
    size = f"{image.width} × {image.height}"
    if not min(image.size):
        raise InputError(f"The image is empty: {size}.")
    if image.width * image.height > MAX_PIXELS:
        raise TooLargeError(
            f"The image has too many pixels: {size}, over {MAX_PIXELS // 10**6} million. Scale it down."
        )
    if max(image.size) > MAX_ASPECT * min(image.size):
        raise TooLargeError(f"The image's aspect ratio is over {MAX_ASPECT} to 1: {size}. Crop it.")


def _open(data: bytes) -> ImageFile.ImageFile:
    """Parse the header and check the limits, relying on none of the globals that a host program may set in Pillow."""
    _check_length(len(data))
    if not data:
        raise InputError("The file is empty.")
    kind = match.lastgroup if (match := _SIGNATURE.match(data)) else None
    if kind is None:
        raise InputError("The file is not an image in a known format: JPEG, PNG, WebP, AVIF, TIFF, BMP, GIF or PPM.")
    if kind in ("HEIC", "DICOM"):
        raise InputError(f"{kind} images cannot be read. Convert them to PNG or JPEG.")
    reader = getattr(importlib.import_module(f"PIL.{kind}ImagePlugin"), f"{kind}ImageFile")
    image: ImageFile.ImageFile = reader(stream := io.BytesIO(data))
    _check_size(image)
    if kind == "Png":
        reader(io.BytesIO(data)).verify()
    elif not _is_whole(image, data, stream.tell()):
        raise InputError("The image is truncated. Replace it with a whole copy.")
    return image


def _is_whole(image: ImageFile.ImageFile, data: bytes, header_end: int) -> bool:
    """Whether the file reaches the end of its first frame. WebP checks this on opening."""
    if image.format == "JPEG":
        # The search starts after the header, where a thumbnail has an end marker of its own.
        return data.rfind(b"\xff\xd9", header_end) >= 0
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        tags = image.tag_v2  # Offsets and lengths of the strips, or else of the tiles.
        pieces = zip(tags.get(273) or tags.get(324, ()), tags.get(279) or tags.get(325, ()), strict=False)
        return all(offset + length <= len(data) for offset, length in pieces)
    if image.format == "GIF":
        position = image.tile[0].offset
        while position < len(data) and data[position]:
            position += data[position] + 1
        return position < len(data)
    if image.format == "AVIF":
        position = 0  # Each box starts with its length; 0 and 1 stand for lengths given otherwise.
        while position < len(data) and (length := int.from_bytes(data[position : position + 4])) > 1:
            if data[position + 4 : position + 8] == b"mdat":
                return position + length <= len(data)
            position += length
    if image.format in ("BMP", "PPM") and image.tile[0].codec_name == "raw":
        _, _, offset, layout = image.tile[0]
        stride = layout[1] if isinstance(layout, tuple) else 0
        row = stride or (image.width // 8 if image.mode == "1" else image.width * len(image.getbands()))
        return offset + row * image.height <= len(data)
    return True


def _load_upright(image: ImageFile.ImageFile) -> None:
    image.load()
    with contextlib.suppress(Exception):  # Viewers show a photo whose EXIF block is malformed.
        ImageOps.exif_transpose(image, in_place=True)


def _low_bytes(data: bytes) -> Image.Image:
    """The low byte of each 16-bit colour sample, got by reading the file with its byte order reversed."""
    reverse = {"16B": "16L", "16L": "16B", "16N": "16B" if sys.byteorder == "little" else "16L"}
    image = _open(data)
    for index, tile in enumerate(image.tile):
        raw, *rest = tile.args if isinstance(tile.args, tuple) else (tile.args,)
        raw = raw[:-3] + reverse[raw[-3:]]
        image.tile[index] = tile._replace(args=(raw, *rest) if rest else raw)
    _load_upright(image)
    return image


def _to_eight_bits(samples: np.ndarray) -> Image.Image:
    """Scale by the depth that the samples use, so that brightness stays comparable between images."""
    values = samples.astype(np.float32)
    finite = np.isfinite(values)
    low, high = float(values.min(where=finite, initial=0)), float(values.max(where=finite, initial=0))
    white: float | None = next((level for level in (255, 4095, 65535) if high <= level), None)
    if samples.dtype.kind == "f" and high < 16:
        white = 1 if high <= 1 else None
    if low < 0 or white is None:  # No usual range, as in a CT slice: stretch what there is.
        low = float(values.min(where=finite, initial=high))
        white = high if high > low else low + 1
    np.nan_to_num(values, copy=False, nan=low, neginf=low, posinf=white)
    values -= low
    values *= 255 / (white - low)
    return Image.fromarray(values.round(out=values).clip(0, 255, out=values).astype(np.uint8))


def _to_srgb(image: Image.Image) -> Image.Image:
    if image.mode == "F" or image.mode.startswith("I"):
        grey = _to_eight_bits(np.asarray(image))
        white_is_zero = isinstance(image, TiffImagePlugin.TiffImageFile) and image.tag_v2.get(262) == 0
        return (ImageOps.invert(grey) if white_is_zero else grey).convert("RGB")
    profile, alpha = image.info.get("icc_profile"), None
    base = "CMYK" if image.mode == "CMYK" else "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    transform = _transform(profile, base) if isinstance(profile, bytes) else None
    shown = transform.apply(image.convert(base)) if transform else image.convert("RGB")
    if alpha:
        shown = Image.composite(shown, Image.new("RGB", shown.size, "white"), alpha)
    shown.info = {}
    return shown


@functools.lru_cache(maxsize=8)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """The conversion to sRGB; None if there is nothing to convert or, as viewers do, if the profile is unusable."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if mode == "RGB" and (source.profile.profile_description or "").startswith("sRGB"):
            return None
        return ImageCms.ImageCmsTransform(source, ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")), mode, "RGB")
    except (OSError, ValueError):
        return None
