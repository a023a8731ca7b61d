"""This module finds the files that a message mentions as `@path`, so that they can be attached."""

import os
import re
from pathlib import Path

_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|(\S+))')


def mentioned(text: str) -> list[Path]:
    """Ignores a mention that is not a file, such as a decorator."""
    found = []
    for quoted, bare in _MENTION.findall(text):
        names = (quoted or bare, bare.rstrip(".,;:!?)"))
        found += [Path(name) for name in names if os.path.isfile(os.path.expanduser(name))][:1]
    return list(dict.fromkeys(found))
