"""Which mask belongs to which image: by name, never by sort order."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

from input_pipeline.names import folded

MASK_SUFFIXES = ("_mask", "_gt", "-mask", "-gt", "_segmentation", "_masks")

_MASK_WORD = re.compile(r"mask|gt|label|seg|truth|ann", re.IGNORECASE)
_SEPARATORS = "_-. "


def has_mask_suffix(stem: str) -> bool:
    """Whether a name such as `frog_mask` marks its file as a mask."""
    return stem.lower().endswith(MASK_SUFFIXES)


def match_keys(images: Collection[str], masks: Collection[str]) -> dict[str, tuple[str, str]]:
    """For each image key that has a mask: the pair's key, and the mask's.

    If no names agree, a suffix or a prefix that all the files of one side share is set aside, such as `_sal_fuse` or
    nnU-Net's `_0000`. The pair's key is then the image's without it. The mask's is set aside as well as the image's
    only if it says that it is a mask: `cat_1` must not take the mask of `dog_1`.
    """
    for image_names in _without_shared_parts(images):
        for mask_names in _without_shared_parts(masks):
            bare, key = next(iter(mask_names.items()), ("", ""))
            both = image_names.keys() != set(images) and bare != key
            if both and not _MASK_WORD.search(key.rpartition("/")[2].replace(bare.rpartition("/")[2], "", 1)):
                continue
            if partner := _partners(image_names, mask_names):
                return {image_names[image]: (image, mask_names[mask]) for image, mask in partner.items()}
    return {}


def _without_shared_parts(keys: Collection[str]) -> Iterable[dict[str, str]]:
    """The keys as they are, and then without each suffix and prefix that their file names share. Maps new to old."""
    yield {key: key for key in keys}
    parts = [(key, *key.rpartition("/")) for key in keys]
    names = [name for *_, name in parts]
    suffix, prefix = os.path.commonprefix([name[::-1] for name in names]), os.path.commonprefix(names)  # noqa: RUF071
    cuts = [slice(-length) for length, letter in enumerate(suffix, 1) if letter in _SEPARATORS]
    cuts += [slice(length, None) for length, letter in enumerate(prefix, 1) if letter in _SEPARATORS]
    for cut in cuts:
        if all(name[cut] for name in names):
            yield {f"{folder}{slash}{name[cut]}": key for key, folder, slash, name in parts}


def _partners(images: Collection[str], masks: Collection[str]) -> dict[str, str]:
    """Maps image keys to mask keys. Stricter rules go first, and a rule that fits two files pairs neither."""
    views: list[Callable[[str], str]] = [str, folded]
    if not all(any("/" in key for key in keys) for keys in (images, masks)):
        # Only where one side is flat: cats/1 must never take the mask of dogs/1.
        views.append(lambda key: folded(key).rpartition("/")[2])
    partner: dict[str, str] = {}
    used: set[str] = set()
    for view in views:
        if len(partner) == min(len(images), len(masks)):
            break
        by_name = _unambiguous((view(key), key) for key in images)
        mask_names = [(view(key), key) for key in masks]
        candidates = []
        for suffix in ("", *MASK_SUFFIXES):
            stripped = _unambiguous(
                (name[: len(name) - len(suffix)], key) for name, key in mask_names if name.lower().endswith(suffix)
            )
            candidates.append([(by_name[name], key) for name, key in stripped.items() if name in by_name])
        # The folder's main convention goes first, in case an image's own name ends like a mask's.
        for matches in sorted(candidates, key=len, reverse=True):
            for image, mask in matches:
                if image not in partner and mask not in used:
                    partner[image] = mask
                    used.add(mask)
    return partner


def _unambiguous(named: Iterable[tuple[str, str]]) -> dict[str, str]:
    groups = defaultdict(list)
    for name, key in named:
        groups[name].append(key)
    return {name: keys[0] for name, keys in groups.items() if len(keys) == 1}
