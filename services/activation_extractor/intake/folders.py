"""List the images in a folder of class folders, with or without splits."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from mcbm.errors import InputError
from mcbm.images import decode
from mcbm.services.activation_extractor.intake.names import class_name, printable, split_named
from mcbm.services.activation_extractor.intake.records import Entry, Listing, Skipped, counted, some
from mcbm.splits import Split

_LAYOUT = "Put the images in one folder per class, or pass a CSV with the columns path and label."
_LOOSE = "The image is not in a class folder."


class _File(NamedTuple):
    path: Path
    name: str
    folders: list[str]
    """The folders between DATA and the file."""


def list_folder(data: Path) -> Listing:
    listing = Listing()
    tree: dict[str, list[_File]] = defaultdict(list)
    loose: list[_File] = []
    tables, depth = [], len(data.parts)
    for path in decode.find_files(data):
        name = printable("/".join(path.parts[depth:]))
        folders = name.split("/")[:-1]
        if decode.is_image(path):
            (tree[folders[0]] if folders else loose).append(_File(path, name, folders))
        elif not path.exists():
            listing.skipped.append(Skipped(name, "The link leads nowhere."))
        elif folders:
            listing.skipped.append(Skipped(name, "The file is not an image."))
        elif path.suffix.lower() in (".csv", ".tsv"):
            tables.append(path)

    advice = f"If {tables[0]} lists the images and their labels, pass that file instead." if tables else _LAYOUT
    if not tree and not loose:
        raise InputError(f"{data} holds no images. {advice}")
    if len(loose) > sum(map(len, tree.values())):
        raise InputError(f"{data} holds {counted(len(loose), 'image')} outside any class folder. {advice}")
    listing.skipped += [Skipped(file.name, _LOOSE) for file in loose]

    if splits := _split_folders(data, tree):
        _list_splits(data, tree, splits, listing)
    else:
        if len(tree) == 1:
            [(only, files)] = tree.items()
            if not tables and _is_nested(files):
                advice = f"If the class folders are inside it, pass {data / only} instead."
            raise InputError(f"{data} has only one class, {only!r}, and a classifier needs at least two. {advice}")
        _list_classes(data, tree, listing)

    parents = [data / name for name, split in splits.items() if split == "train"] or [data]
    present = {class_name(entry.label) for entry in listing.entries}
    names = [printable(path.name) for parent in parents for path in sorted(parent.iterdir()) if path.is_dir()]
    if empty := [name for name in names if not decode.is_litter(name) and class_name(name) not in present]:
        listing.notes.append(f"Folders without images are not classes: {some(empty)}.")
    return listing


def _is_nested(files: list[_File]) -> bool:
    """Whether most of a top folder's images lie in folders inside it."""
    return 2 * sum(len(file.folders) > 1 for file in files) > len(files)


def _split_folders(data: Path, tree: dict[str, list[_File]]) -> dict[str, Split]:
    """The top folders that are splits. A `train` that holds images and no class folders is the vehicle."""
    named = {name: split for name in tree if (split := split_named(name, prefixed=_is_nested(tree[name])))}
    if any(split == "train" and _is_nested(tree[name]) for name, split in named.items()):
        return named
    if named and len(named) == len(tree) and "train" in named.values():
        raise InputError(
            f"{data / min(named, key=lambda name: named[name] != 'train')} has no class folders. {_LAYOUT}"
        )
    if held_out := [name for name, split in named.items() if split != "train"]:
        raise InputError(
            f"{data} has {held_out[0]}/ but no train/ with class folders in it. Move the training classes into "
            f"train/. If {held_out[0]!r} is a class, list the images in a CSV with the columns path and label."
        )
    return {}


def _list_splits(data: Path, tree: dict[str, list[_File]], splits: dict[str, Split], listing: Listing) -> None:
    for top, split in splits.items():
        for file in tree[top]:
            if len(file.folders) > 1:
                listing.entries.append(Entry(file.path, file.name, file.folders[1], split))
            else:
                listing.skipped.append(Skipped(file.name, _LOOSE))
    others = [name for name in tree if name not in splits]
    classes = {class_name(entry.label) for entry in listing.entries}
    if others and (len(splits) == 1 or classes & set(map(class_name, others))):
        raise InputError(
            f"{data} mixes split folders ({some(list(splits))}) with other folders of images ({some(others)}). "
            "Move those into a split or out of the way, or list the images in a CSV with the columns path and label."
        )
    reason = "The image is outside the train, validation and test folders."
    listing.skipped += [Skipped(file.name, reason) for name in others for file in tree[name]]


def _list_classes(data: Path, tree: dict[str, list[_File]], listing: Listing) -> None:
    """Class folders at the top, which may each hold their own splits, as in `cat/train` and `cat/test`."""
    files = [file for files in tree.values() for file in files]
    inner = {name: split_named(name) for name in {file.folders[1] for file in files if len(file.folders) > 1}}
    splits = [inner[file.folders[1]] if len(file.folders) > 1 else None for file in files]
    divided = bool({"validation", "test"} & set(splits))
    if divided and None in splits:
        held_out = next(file for file, split in zip(files, splits, strict=True) if split in ("validation", "test"))
        raise InputError(
            f"In {data}, {held_out.name} is in a split's folder but {files[splits.index(None)].name} is not. "
            "Put every image in a split, or none."
        )
    listing.entries += [
        Entry(file.path, file.name, file.folders[0], split or "train")
        for file, split in zip(files, splits, strict=True)
    ]
