"""Files that a message names with @, to attach them."""

import os
import re
from pathlib import Path

_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|(\S+))')


def mentioned(text: str) -> list[Path]:
    """The files that @ names. A name that is no file, such as a decorator, is only text."""
    found = []
    for quoted, bare in _MENTION.findall(text):
        names = (quoted or bare, bare.rstrip(".,;:!?)"))
        found += [Path(name) for name in names if os.path.isfile(os.path.expanduser(name))][:1]
    return list(dict.fromkeys(found))
