"""Labels are strings that say whose a session is. Tools authorise by them, so a label never changes."""

import re
from collections.abc import Iterable, Mapping

from orchestrator.model.errors import BadInput

MAX_LABELS = 32
MAX_KEY = 64
MAX_VALUE = 256
_KEY = re.compile(rf"[A-Za-z0-9][A-Za-z0-9_./-]{{0,{MAX_KEY - 1}}}")
_VALUE = re.compile(rf"[^\x00-\x1f\x7f-\x9f\ud800-\udfff]{{1,{MAX_VALUE}}}")


def checked(labels: Mapping[str, str] | None) -> dict[str, str]:
    """Returns a copy, or raises BadInput if the labels are past a limit."""
    if labels is None:
        return {}
    if not isinstance(labels, Mapping):
        raise BadInput('Labels are a mapping of strings, such as {"user": "alice"}.')
    if len(labels) > MAX_LABELS:
        raise BadInput(f"A session has at most {MAX_LABELS} labels.")
    for key, value in labels.items():
        if not (isinstance(key, str) and _KEY.fullmatch(key)):
            raise BadInput(
                f"{key!a:.80} is not a label's key.",
                f"A key is 1 to {MAX_KEY} letters, digits and `_./-`, and starts with a letter or a digit.",
            )
        if not (isinstance(value, str) and _VALUE.fullmatch(value)):
            raise BadInput(
                f"The label `{key}` needs a string of 1 to {MAX_VALUE} characters, with no control character."
            )
    return dict(labels)


def parsed(pairs: Iterable[str]) -> dict[str, str]:
    """Reads labels that are written as KEY=VALUE."""
    labels: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise BadInput(f"{pair!a:.80} is not a label.", "Write KEY=VALUE, such as user=alice.")
        if labels.setdefault(key, value) != value:
            raise BadInput(f"The label {key!a:.80} is given twice, with different values.")
    return checked(labels)


def require_agreement(held: Mapping[str, str], other: Mapping[str, str], remedy: str = "") -> None:
    """Raises if a key has two values. The error names neither, since a user may be shown it."""
    for key, value in other.items():
        if held.get(key, value) != value:
            raise BadInput(
                f"The session has another value for the label `{key}`, and a label never changes.",
                remedy,
                code="conflict",
            )


def joined(held: Mapping[str, str], added: Mapping[str, str], remedy: str = "") -> dict[str, str]:
    require_agreement(held, added, remedy)
    return checked({**held, **added})
