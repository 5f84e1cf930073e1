"""What a caller asks about an image, checked against a model."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from mcbm.errors import InputError
from mcbm.services.inference.names import SHOWN, ConceptNames, Names

State = bool | Literal["present", "absent"]
_STATES: dict[object, bool] = {"present": True, "absent": False, True: True, False: False}

Setting = tuple[tuple[int, ...], bool]
"""A concept, and whether it is to be present. Of several, the one that is set is the nearest to being found."""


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
    interventions: tuple[Setting, ...]
    why: int | None
    versus: int | None


def resolve(options: Options, concepts: ConceptNames, classes: Names, default_tau: float) -> Question:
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


def _interventions(given: Mapping[Any, State] | Iterable[str], concepts: ConceptNames) -> tuple[Setting, ...]:
    """What is said of one concept outranks what is said of its phrase."""
    states: dict[tuple[int, ...], bool] = {}  # by the concepts that are spoken of
    asked = [(name, concepts.meant(name), present) for name, present in _states(given)]
    for name, (concept, claiming), present in asked:
        if states.setdefault(claiming if concept is None or claiming else (concept,), present) != present:
            raise _contradiction(name)
    settings: dict[tuple[int, ...], bool] = {group: present for group, present in states.items() if len(group) == 1}
    for name, (concept, claiming), present in asked:
        if not present:
            for member in claiming:
                settings.setdefault((member,), False)
        elif concept is not None:
            if not settings.setdefault((concept,), True):
                raise _contradiction(name)
        elif not any(settings.get((member,)) for member in claiming):
            if not (free := tuple(member for member in claiming if (member,) not in settings)):
                raise _contradiction(name)
            settings[free] = True
    return tuple(sorted(settings.items()))


def _contradiction(name: object) -> InputError:
    return InputError(f"The concept {name!r} is set both present and absent. Choose one.")


def _states(given: Mapping[Any, State] | Iterable[str]) -> Iterator[tuple[Any, bool]]:
    pairs: Iterable[tuple[Any, object]]
    if isinstance(given, Mapping):
        pairs = given.items()
    else:
        pairs = (_split(text) for text in ([given] if isinstance(given, str) else given))
    for name, state in pairs:
        present = _STATES.get(state.strip().lower() if isinstance(state, str) else state)
        if present is None:
            raise InputError(f"A concept cannot be set to {str(state)[:SHOWN]!r}. Use present or absent.")
        yield name, present


def _split(text: str) -> tuple[str, str]:
    name, sign, state = text.rpartition("=")
    if not sign:
        raise InputError(f"{text[:SHOWN]!r} sets nothing. Write CONCEPT=present or CONCEPT=absent.")
    return name, state
