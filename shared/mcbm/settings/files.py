"""Put settings together: a recipe, under a settings file, under what the caller passed."""

import json
import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from mcbm.errors import InputError
from mcbm.settings.run import RECIPES, FitSettings, RunSettings
from mcbm.text_files import read_text

S = TypeVar("S", bound=RunSettings)
_PATHS = ("weights", "classes", "vocabulary", "store")
_MODELS = ("model", "image_text_model", "part_model", "judge")  # each is a hub name, unless such a folder exists


def fit_settings(config: Path | None, options: Mapping[str, Any]) -> FitSettings:
    """Options that are None count as not given."""
    given = {name: value for name, value in options.items() if value is not None}
    return resolve(FitSettings, _merge(_read(config) if config else {}, given))


def resolve(kind: type[S], given: Mapping[str, Any]) -> S:
    """Lay `given` over its recipe, and check it."""
    values = _merge({}, given)
    recipe = next((preset for name, preset in RECIPES.items() if name == values.get("recipe")), {})
    try:
        return kind.model_validate(_merge(recipe, values))
    except ValidationError as error:
        raise InputError(" ".join(_describe(kind, fault) for fault in error.errors()[:5])) from None


class _Loader(yaml.SafeLoader):
    """Refuses two things that YAML allows: a repeated key, which hides a value, and aliases, which can explode."""

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        if self.check_event(yaml.AliasEvent):
            raise ValueError("aliases (*name) are not supported")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        _once_each([(key.value, value) for key, value in node.value])
        return super().construct_mapping(node, deep)


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keys = [_name(key) for key, _ in pairs]
    if len(set(keys)) < len(keys):
        raise ValueError(f"{max(keys, key=keys.count)} is set twice")
    return dict(pairs)


def _parse(text: str, suffix: str) -> Any:
    if suffix == ".toml":
        return tomllib.loads(text)
    if suffix == ".json":
        return json.loads(text, object_pairs_hook=_once_each)
    return yaml.load(text.expandtabs(2), _Loader)


def _read(path: Path) -> dict[str, Any]:
    # Text copied from a web page has no-break spaces.
    text = read_text(path, limit=100_000).replace("\N{NO-BREAK SPACE}", " ")
    try:
        values = _parse(text, path.suffix.lower())
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as settings: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict | None):
        raise InputError(f"{path} must hold settings by name, such as `ncc: 5` (YAML) or `ncc = 5` (in a .toml file).")
    values = _merge({}, values or {})
    files = {name: path.parent / Path(values[name]).expanduser() for name in _PATHS if type(values.get(name)) is str}
    for section, name in [*((values, name) for name in _MODELS), (values.get("llm"), "text_model")]:
        model = section.get(name) if isinstance(section, dict) else None
        if section and type(model) is str and model and (path.parent / model).is_dir():
            section[name] = str(path.parent / model)
    return values | files


def _merge(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(under)
    for key, value in over.items():
        name, dot, inner = _name(key).partition(".")  # as the docs and messages write it: `sae.epochs`
        value = {inner: value} if dot else value
        below = merged.get(name)
        merged[name] = _merge(below if isinstance(below, dict) else {}, value) if isinstance(value, dict) else value
    return merged


def _name(key: object) -> str:
    """Names may be written as on the command line: `Image-Text-Model` is `image_text_model`."""
    return str(key).strip().lower().replace("-", "_")


def _describe(kind: type[BaseModel], fault: ErrorDetails) -> str:
    name = ".".join(map(str, fault["loc"]))
    if fault["type"] != "extra_forbidden":
        if name.split(".")[0] == "llm" and fault["type"] == "value_error":  # a URL may hold a password
            return f"The setting {name} cannot be used. {fault['msg'].removeprefix('Value error, ')}."
        return f"The setting {name} is {fault['input']!r:.60}. {fault['msg'].removeprefix('Value error, ')}."
    known = setting_names(kind)
    similar = [other for other in known if other.endswith(f".{fault['loc'][-1]}")] or get_close_matches(name, known)
    return f"There is no setting {name}. " + (f"Did you mean {similar[0]}?" if similar else "See docs/settings.md.")


def setting_names(kind: type[BaseModel]) -> list[str]:
    """Every section and setting, such as `sae` and `sae.epochs`."""
    names = []
    for name, field in kind.model_fields.items():
        names.append(name)
        for option in (field.annotation, *get_args(field.annotation)):
            if isinstance(option, type) and issubclass(option, BaseModel):
                names += [f"{name}.{inner}" for inner in setting_names(option)]
    return names
