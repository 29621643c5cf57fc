"""The one way to keep names apart, whether of files, datasets or methods."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence


def folded(name: str) -> str:
    """The name as macOS and Windows compare it. Archives made on macOS also spell accents differently."""
    return unicodedata.normalize("NFC", name).casefold()


def unique_names(choices: Iterable[Sequence[str]], numbered: str = "{}-{}", taken: Iterable[str] = ()) -> list[str]:
    """One name for each item, no two of which are equal even on a file system that ignores case.

    Args:
        choices: For each item, its names in order of preference. Items that want the same name all move on to their
            next one. Those that still clash at their last name are numbered from 2, and the first keeps it bare.
        numbered: How a name and a number are joined.
        taken: Names that no item may have.

    >>> unique_names([["a", "a.jpg"], ["A", "A.png"], ["b", "b.jpg"], ["c"], ["c"]])
    ['a.jpg', 'A.png', 'b', 'c', 'c-2']
    """
    items = list(choices)
    used = set(map(folded, taken))
    names: dict[int, str] = {}
    wanted: dict[int, str] = {}
    for level in range(max(map(len, items), default=0)):
        wanted = {index: item[min(level, len(item) - 1)] for index, item in enumerate(items) if index not in names}
        uses = Counter(map(folded, wanted.values()))
        for index, name in wanted.items():
            if uses[key := folded(name)] == 1 and key not in used:
                names[index] = name
                used.add(key)
    numbers: Counter[str] = Counter()
    for index, base in wanted.items():
        if index not in names:
            name = base
            while folded(name) in used:
                numbers[base] += 1
                name = numbered.format(base, numbers[base] + 1)
            names[index] = name
            used.add(folded(name))
    return [names[index] for index in range(len(items))]
