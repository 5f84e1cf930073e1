"""What a caller asks about an image, checked against a model."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from mcbm.errors import InputError, NotFoundError
from mcbm.names import loosely

State = bool | Literal["present", "absent"]
_STATES: dict[object, bool] = {"present": True, "absent": False, True: True, False: False}
_SHOWN = 80  # characters of a caller's text that a message repeats


class Options(TypedDict, total=False):
    """`Predictor.explain` describes them."""

    top_k: int
    tau: float | None
    scores: bool
    heat_maps: bool
    set: Mapping[Any, State] | Iterable[str]
    why: str | None
    versus: str | None


@dataclass(frozen=True)
class Question:
    """Options with every name resolved to an index. Images with equal questions are explained together."""

    top_k: int
    tau: float
    scores: bool
    heat_maps: bool
    interventions: tuple[tuple[int, bool], ...]  # a concept, and whether it is to be present
    why: int | None
    versus: int | None


class Names:
    """Finds a class or a concept as a person types it: exactly, or else in any letter case and spacing."""

    def __init__(self, kind: str, names: Sequence[str], *, ids: bool = False) -> None:
        self._kind, self._names = kind, names
        self._exact = {str(index): index for index in range(len(names)) if ids}
        self._exact |= {name: index for index, name in enumerate(names)}
        self._loose: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            self._loose.setdefault(loosely(name), []).append(index)
        self._ids = ids

    def __len__(self) -> int:
        return len(self._names)

    def index(self, name: str | int) -> int:
        if self._ids and isinstance(name, int) and 0 <= name < len(self):
            return name
        text = str(name)
        if text in self._exact:
            return self._exact[text]
        if len(found := self._loose.get(loosely(text), [])) == 1:
            return found[0]
        close = difflib.get_close_matches(loosely(text[:_SHOWN]), self._loose, 3, 0.5)
        offered = [self._names[index] for key in close for index in self._loose[key]] or self._names[:3]
        raise NotFoundError(
            f"The model has no {self._kind} {text[:_SHOWN]!r}. Use one of its {len(self)}, such as "
            f"{' or '.join(map(repr, offered))}."
        )


def resolve(options: Options, concepts: Names, classes: Names, default_tau: float) -> Question:
    if unknown := options.keys() - Options.__optional_keys__:
        raise InputError(f"There is no option {min(unknown)!r}. Use {', '.join(Options.__annotations__)}.")
    top_k, tau = options.get("top_k", 1), options.get("tau")
    if tau is not None and not 0 < tau <= 1:
        raise InputError(f"tau is {tau}. It is a share of the contributions: above 0 and at most 1.")
    if top_k < 1:
        raise InputError(f"top_k is {top_k}. Ask for at least one class.")
    why, versus = (
        None if name is None else classes.index(name) for name in (options.get("why"), options.get("versus"))
    )
    if why is not None and why == versus:
        raise InputError("`why` and `versus` name the same class. Name two different ones.")
    return Question(
        top_k=min(top_k, len(classes)),
        tau=default_tau if tau is None else tau,
        scores=options.get("scores", False),
        heat_maps=options.get("heat_maps", False),
        interventions=_interventions(options.get("set") or (), concepts),
        why=why,
        versus=versus,
    )


def _interventions(given: Mapping[Any, State] | Iterable[str], concepts: Names) -> tuple[tuple[int, bool], ...]:
    pairs: Iterable[tuple[Any, object]]
    if isinstance(given, Mapping):
        pairs = given.items()
    else:
        pairs = (_split(text) for text in ([given] if isinstance(given, str) else given))
    states: dict[int, bool] = {}
    for name, state in pairs:
        present = _STATES.get(state.strip().lower() if isinstance(state, str) else state)
        if present is None:
            raise InputError(f"A concept cannot be set to {str(state)[:_SHOWN]!r}. Use present or absent.")
        if states.setdefault(concepts.index(name), present) != present:
            raise InputError(f"The concept {name!r} is set both present and absent. Choose one.")
    return tuple(sorted(states.items()))


def _split(text: str) -> tuple[str, str]:
    name, sign, state = text.rpartition("=")
    if not sign:
        raise InputError(f"{text[:_SHOWN]!r} sets nothing. Write CONCEPT=present or CONCEPT=absent.")
    return name, state
