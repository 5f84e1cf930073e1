import contextlib
import io
import os
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageFile

from mcbm.errors import InputError, NotFoundError, TooLargeError
from mcbm.images import decode as images
from mcbm.images.decode import as_seen, decode, find_images, probe

FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM"]
Y, X = np.mgrid[:40, :60]
SCENE = np.stack([X * 4, Y * 6, 255 - X * 2 - Y * 2], axis=-1).astype(np.uint8)
GREY = SCENE[..., 2]


def saved(image, kind, **options):
    buffer = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(buffer, kind, **options)
    return buffer.getvalue()


def distance(data, expected):
    image = decode(data)
    assert image.mode == "RGB"
    assert image.size == expected.shape[1::-1]
    return np.abs(np.asarray(image).astype(int) - np.atleast_3d(expected)).mean()


def png(width, height, depth, colour_type, rows):
    def chunk(name, body):
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows)))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


def deep_png(samples):
    return png(60, 40, 16, 2, [row.astype(">u2").tobytes() for row in samples])


def deep_tiff(samples, order="<", deflate=False):
    body = samples.astype(f"{order}u2").tobytes()
    body = zlib.compress(body) if deflate else body
    tags = {256: 60, 257: 40, 258: 16, 259: 8 if deflate else 1, 262: 2, 273: 122, 277: 3, 278: 40, 279: len(body)}
    directory = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    return (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, 9) + directory + bytes(4) + body


@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_shows_the_same_scene(kind):
    data = saved(SCENE, kind)

    probe(data)
    assert distance(data, SCENE) <= (0 if kind in ("PNG", "TIFF", "BMP", "PPM") else 4)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "TIFF"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [(2, SCENE[:, ::-1]), (3, np.rot90(SCENE, 2)), (6, np.rot90(SCENE)), (8, np.rot90(SCENE, -1))],
)
def test_a_photo_is_turned_upright_exactly_once(kind, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = saved(stored, kind, exif=exif)

    assert distance(data, SCENE) < 4
    assert not decode(data).getexif()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize(
    ("kind", "mode"),
    [("JPEG", "RGB"), ("JPEG", "CMYK"), ("PNG", "RGBA"), ("PNG", "P"), ("PNG", "I;16"), ("TIFF", "RGB"), ("TIFF", "F")],
)
def test_an_opened_image_is_seen_as_its_file_is_and_left_unchanged(kind, mode, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = saved(Image.fromarray(GREY if mode == "I;16" else SCENE).convert(mode), kind, exif=exif)
    opened, untouched = Image.open(io.BytesIO(data)), Image.open(io.BytesIO(data))

    assert as_seen(opened) == as_seen(opened) == decode(data)
    assert opened.tobytes() == untouched.tobytes()
    assert opened.getexif() == untouched.getexif()


def test_an_opened_image_meets_the_limits_on_pixels_but_not_that_on_files(monkeypatch):
    monkeypatch.setattr(images, "MAX_BYTES", 10)

    assert as_seen(Image.fromarray(SCENE)).size == (60, 40)
    with pytest.raises(TooLargeError, match="aspect ratio"):
        as_seen(Image.new("RGB", (1, 201)))
    with pytest.raises(InputError, match="empty"):
        as_seen(Image.new("RGB", (0, 0)))
    with pytest.raises(InputError, match="truncated"):
        as_seen(Image.open(io.BytesIO(saved(SCENE, "PNG")[:-60])))


def test_malformed_metadata_does_not_hide_a_sound_photo():
    assert distance(saved(SCENE, "JPEG", exif=b"Exif\0\0nonsense", icc_profile=b"nonsense"), SCENE) < 4


@pytest.mark.parametrize("kind", ["JPEG", "TIFF"])
def test_cmyk_is_not_inverted(kind):
    assert distance(saved(Image.fromarray(SCENE).convert("CMYK"), kind), SCENE) < 4


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_an_embedded_profile_is_applied(mode):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"temp").replace(b"bXYZ", b"rXYZ").replace(b"temp", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    image = Image.fromarray(SCENE).convert(mode)

    assert distance(saved(image, "PNG", icc_profile=swapped), SCENE[..., ::-1]) < 1
    assert distance(saved(image, "PNG", icc_profile=profile), SCENE) == 0


@pytest.mark.parametrize(
    ("mode", "colour", "options", "expected"),
    [
        ("RGBA", (0, 0, 0, 0), {}, (255, 255, 255)),
        ("RGBA", (255, 0, 0, 128), {}, (255, 127, 127)),
        ("LA", (0, 51), {}, (204, 204, 204)),
        ("P", (9, 99, 199), {}, (9, 99, 199)),
        ("P", (9, 99, 199), {"transparency": 0}, (255, 255, 255)),
        ("L", 77, {}, (77, 77, 77)),
        ("1", 1, {}, (255, 255, 255)),
    ],
)
def test_palette_grey_and_transparent_images_show_as_on_white_paper(mode, colour, options, expected):
    assert decode(saved(Image.new(mode, (4, 4), colour), "PNG", **options)).getpixel((0, 0)) == expected


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("white", [255, 4095, 65535])
def test_sixteen_bit_grey_keeps_its_tones_whatever_depth_it_uses(kind, white):
    half = GREY // 2  # Nothing in it is white, so stretching the contrast would show.

    assert distance(saved((half * (white / 255)).round().astype(np.uint16), kind), half) == 0


@pytest.mark.parametrize(
    "write", [deep_png, deep_tiff, lambda s: deep_tiff(s, ">"), lambda s: deep_tiff(s, ">", deflate=True)]
)
@pytest.mark.parametrize("white", [4095, 65535])
def test_sixteen_bit_colour_keeps_its_tones_whatever_depth_it_uses(write, white):
    assert distance(write((SCENE * (white / 255)).round()), SCENE) == 0


@pytest.mark.parametrize("white", [1, 255, 65535])
def test_a_float_image_keeps_its_tones(white):
    assert distance(saved((GREY * (white / 255)).astype(np.float32), "TIFF"), GREY) == 0


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        (np.int32([[-1000, 0, 4000]]), [0, 51, 255]),
        (np.float32([[np.nan, 0.2, np.inf]]), [0, 51, 255]),
        (np.float32([[-3, -3, -3]]), [0, 0, 0]),
    ],
)
def test_samples_with_no_usual_range_are_stretched(samples, expected):
    assert np.asarray(decode(saved(samples, "TIFF")))[0, :, 0].tolist() == expected


def test_a_radiograph_stored_with_white_as_zero_is_not_a_negative():
    assert distance(saved(GREY.astype(np.uint16) * 257, "TIFF", tiffinfo={262: 0}), 255 - GREY) == 0


@pytest.mark.parametrize("kind", ["GIF", "MPO", "TIFF", "WEBP", "PNG"])
def test_the_first_of_several_frames_is_shown(kind):
    assert distance(saved(SCENE, kind, save_all=True, append_images=[Image.new("RGB", (60, 40))]), SCENE) < 4


@pytest.mark.parametrize(
    ("min_side", "size"), [(None, (800, 600)), (151, (800, 600)), (150, (400, 300)), (30, (100, 75))]
)
def test_reduced_decoding_leaves_twice_the_wanted_side(min_side, size):
    assert decode(saved(Image.new("RGB", (800, 600)), "JPEG"), min_side).size == size


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("check", [probe, decode])
@pytest.mark.parametrize(
    ("kind", "options"),
    [(kind, {}) for kind in FORMATS] + [("JPEG", {"progressive": True}), ("TIFF", {"compression": "tiff_lzw"})],
)
@pytest.mark.parametrize("kept", [0.1, 0.6, 0.9])
def test_truncation_is_refused_even_if_the_host_program_allows_it(check, kind, options, kept, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    data = saved(SCENE, kind, **options)

    with pytest.raises(InputError, match="truncated"):
        check(data[: int(len(data) * kept)])


def test_a_thumbnails_end_marker_does_not_pass_for_the_photos():
    data = saved(SCENE, "JPEG", comment=saved(SCENE[:8, :8], "JPEG"))

    with pytest.raises(InputError, match="truncated"):
        probe(data[:-50])


def test_bytes_after_a_jpeg_are_harmless():
    data = saved(SCENE, "JPEG") + b"the video of a motion photo" * 100

    probe(data)
    assert distance(data, SCENE) < 4


@pytest.mark.parametrize("check", [probe, decode])
@pytest.mark.parametrize(
    ("data", "error", "cause"),
    [
        (b"", InputError, "empty"),
        (b"<html>404</html>", InputError, "not an image"),
        (b"BMI,weight,height\n1,2,3", InputError, "not an image"),
        (saved(SCENE, "EPS"), InputError, "not an image"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", InputError, "HEIC.*Convert"),
        (b"\0\0\0\x18ftypmif1\0\0\0\0mif1heic", InputError, "HEIC.*Convert"),
        (bytes(128) + b"DICM", InputError, "DICOM.*Convert"),
        (png(11_000, 11_000, 8, 0, []), TooLargeError, "too many pixels"),
        (png(90_000, 90_000, 8, 0, []), TooLargeError, "too many pixels"),
        (png(5_000, 1, 8, 0, []), TooLargeError, "aspect ratio"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(check, data, error, cause):
    with pytest.raises(error, match=cause):
        check(data)


def test_a_gif_whose_frame_outgrows_its_canvas_has_too_many_pixels():
    data = saved(SCENE, "GIF").replace(struct.pack("<c4H", b",", 0, 0, 60, 40), b"," + bytes(4) + b"\xff" * 4)

    with pytest.raises(TooLargeError, match="too many pixels"):
        probe(data)


def test_files_that_cannot_be_images_are_refused_unread(tmp_path):
    os.mkfifo(tmp_path / "pipe.jpg")
    with (tmp_path / "huge.jpg").open("wb") as file:
        file.truncate(images.MAX_BYTES + 1)

    with pytest.raises(TooLargeError, match="64 MB"):
        images.read_bytes(tmp_path / "huge.jpg")
    with pytest.raises(TooLargeError, match="64 MB"):
        decode(bytes(images.MAX_BYTES + 1))
    with pytest.raises(InputError, match="not a file"):
        images.read_bytes(tmp_path / "pipe.jpg")
    with pytest.raises(NotFoundError):
        images.read_bytes(tmp_path / "gone.jpg")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", FORMATS)
@given(position=st.integers(0, 200), byte=st.integers(0, 255))
def test_a_corrupt_byte_gives_an_image_or_an_input_error(kind, position, byte):
    data = bytearray(SMALL[kind])
    data[position % len(data)] = byte

    with contextlib.suppress(InputError):
        assert decode(bytes(data)).mode == "RGB"


SMALL = {kind: saved(SCENE[:8, :8], kind) for kind in FORMATS}


def test_threads_see_the_same_pixels():
    files = list(SMALL.values()) * 8

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(decode, files)) == [decode(data) for data in files]


def test_every_real_image_is_found_and_no_litter(tmp_path):
    real = ["a/B.JPG", "a/deep/er/é è.png", "a/no-suffix", "a/x.jpg?w=300", "b.webp"]
    litter = ["a/._B.JPG", "a/.ipynb_checkpoints/c.png", "__MACOSX/a/c.jpg", "a/Thumbs.db", "a/@eaDir/c.jpg", "c.bak"]
    for name in real + litter:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(SMALL["PNG"])
    (tmp_path / "README").write_text("Birds")

    assert find_images(tmp_path) == [tmp_path / name for name in real]


def test_links_are_followed_but_never_upwards(tmp_path):
    data, elsewhere = tmp_path / "data", tmp_path / "elsewhere"
    for folder in (data, elsewhere):
        folder.mkdir()
        (folder / "a.png").touch()
    (data / "linked").symlink_to(elsewhere)
    (data / "parent").symlink_to(tmp_path)
    (data / "knot").symlink_to(data / "knot")
    (elsewhere / "back").symlink_to(data)

    assert find_images(data) == [data / "a.png", data / "linked/a.png"]


def test_a_missing_or_bottomless_folder_is_refused(tmp_path):
    tmp_path.joinpath(*"a" * 40).mkdir(parents=True)

    with pytest.raises(NotFoundError, match="gone"):
        find_images(tmp_path / "gone")
    with pytest.raises(TooLargeError, match="32 folders deep"):
        find_images(tmp_path)
