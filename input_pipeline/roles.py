"""Which part of a dataset serves for training, for validation and for testing, going by the parts' names."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Literal, TypeVar

from input_pipeline.errors import UserError, log

T = TypeVar("T")
Role = Literal["train", "val", "test"]

_PART = re.compile(r"(train|val|test)(ing|id|idation)?(set|dataset|data)?")
_SHORT = {"tr": "train", "vd": "val", "te": "test", "ts": "test"}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def plain(name: str) -> str:
    """Without case or punctuation."""
    return re.sub(r"[-_ ]", "", name.lower())


def role_of(name: str) -> str | None:
    """The role that a name such as `Train`, `TestDataset` or `validation` announces."""
    match = _PART.fullmatch(plain(name))
    return match[1] if match else None


def hinted_role(name: str) -> str | None:
    """The role in any word of a name, such as `DIS-TR`, `DIS-TE1`, `CAMO_test` or `val2017`."""
    roles = {role_of(word) or _SHORT.get(word.lower()) for word in _WORD.findall(name)} - {None}
    return role_of(name) or (roles.pop() if len(roles) == 1 else None)


def needs_picking(names: Iterable[str], role: Role) -> bool:
    """Whether parts of these names call for a choice. Even a lone one does, unless for evaluation."""
    return len(set(filter(None, map(role_of, names)))) > (1 if role == "test" else 0)


def pick_part(parts: Mapping[str, T], role: Role, where: object, fix: str) -> T:
    """The part of a dataset that is meant for `role`."""
    by_role = {role_of(name): part for name, part in parts.items()}
    if (wanted := _serving(role, by_role)) is None:
        raise _no_part(parts, role, where, fix)
    return by_role[wanted]


def pick_hinted(names: Collection[str], role: Role | None, where: object, fix: str) -> list[str]:
    """The names without those that hint at another role, with a note. A hint may be chance, so two must differ."""
    roles = {name: hinted_role(name) for name in names}
    if role is None or len(set(roles.values()) - {None}) < 2:
        return list(names)
    wanted = _serving(role, roles.values())
    kept = [name for name in names if roles[name] in (wanted, None)]
    if not kept:
        raise _no_part(names, role, where, fix)
    used, left = ", ".join(name for name in kept if roles[name]), ", ".join(name for name in names if name not in kept)
    log.info("The %s part of %s is %s. Leaving out %s.", role, where, used or "the rest", left)
    return kept


def _serving(role: Role, present: Collection[str | None]) -> str | None:
    """Validation data may stand in for unpublished test data. Test data never validates or trains a model."""
    return next((one for one in ((role, "val") if role == "test" else (role,)) if one in present), None)


def _no_part(names: Iterable[str], role: Role, where: object, fix: str) -> UserError:
    paths = [where] if isinstance(where, os.PathLike) else []
    return UserError(f"{where} has no {role} part, only {', '.join(names)}. {fix}", *paths)
