"""These are the files, the prompts and the scripted replies of the demo's clerk and its teapot shop."""

import re
from typing import Any

from orchestrator.client.scripted import ScriptStep, call

Messages = list[dict[str, Any]]

FACT = "Staging's database is on port 6543."
SERVICES = {"NOTES.md": f"{FACT}\n"} | {
    f"{name}.yaml": "".join(f"{name}_option_{n}: enabled\n" for n in range(170))
    for name in ("api", "worker", "web")
}
SHOP = {
    "prices.py": "VAT = 0.19\n\n\ndef gross(net):\n    return int(net * (1 + VAT))\n",
    "shipping.py": "FREE_FROM = 50\n\n\ndef postage(total):\n    return 0 if total > FREE_FROM else 5\n",
    "test_shipping.py": "import shipping\n\n\ndef test_postage():\n    assert shipping.postage(50) == 5\n",
    "README.md": "# Teapot shop\n\nPrices are in euro.\n",
}


def _edit(path: str, old: str, new: str) -> Any:
    return call("edit_file", path=path, edits=[{"oldText": old, "newText": new}])


SESSIONS: dict[str, list[ScriptStep | None]] = {
    "Gross prices are a few cents too low. Find out why": [
        ["I will read the code that works them out.", call("read_file", path="prices.py")],
        [
            "`int` cuts off the cents:\n\n| Net | Now | Right |\n|--:|--:|--:|\n| 10.00 | 11.00 | 11.90 |\n\n"
            "Rounding to **two places** mends it.",
            _edit("prices.py", "int(net * (1 + VAT))", "round(net * (1 + VAT), 2)"),
        ],
        "That was the only place that rounds.",
    ],
    "Add prices in a second currency": [
        call("user_prompt", message="Which currency should come first: pounds or Swiss francs?"),
        "Thank you. A real model would now write the code.",
    ],
    "Release the shop once CI has passed": [
        ["I will wait for CI.", call("wait_for", signal="ci", seconds=900)],
        "The wait is over.",
    ],
    "Translate the catalogue": [None],
}
TASKS: dict[str, tuple[str, list[ScriptStep | None]]] = {
    "free-postage": (
        "Make postage free from exactly 50",
        [
            [
                _edit("shipping.py", "total > FREE_FROM", "total >= FREE_FROM"),
                _edit("test_shipping.py", "== 5", "== 0"),
            ],
            "Postage is now free **from** 50. The test expected the old rule, so I changed it too.",
        ],
    ),
    "postage-rate": (
        "Raise postage to 6",
        [_edit("shipping.py", "else 5", "else 6"), "Postage is 6 now."],
    ),
    "readme": (
        "Say in the README that prices include VAT",
        [_edit("README.md", "in euro.", "in euro, and include VAT."), "The README says so now."],
    ),
    "discounts": ("Add discounts", ["Should a discount apply before or after VAT?"]),
}
NIGHTLY = "Check that the README is up to date"
QUESTIONS = {
    "vat": ("What is the VAT rate?", "19%"),
    "currency": ("Which currency are prices in?", "euro"),
    "postage": ("What is the postage on an order of 20?", "5 euro"),
    "threshold": ("From what total is postage free?", "over 50"),
    "gross": ("What does a teapot of 10 net cost?", "11.90"),
    "returns": ("How long can a teapot be returned?", "30 days"),
}
_UNKNOWN_TO = {"brief": ("threshold", "gross", "returns"), "careful": ("returns",)}
_SCRIPTS: dict[str, list[ScriptStep | None]] = (
    SESSIONS | dict(TASKS.values()) | {NIGHTLY: [call("read_file", path="README.md"), "It is up to date."]}
)
_OFF_SCRIPT = (
    "The demo's model is a script, and has no more lines. With a key, `segue web` starts a real agent."
)


def reply(model: str, messages: Messages) -> ScriptStep | None:
    """Returns None for a request that is to fail."""
    step = sum(it["role"] == "assistant" for it in messages)
    prompt = next(it["content"] for it in messages if it["role"] == "user")
    if model == "clerk":
        return _clerk(step, str(messages))
    if model in _UNKNOWN_TO:
        known = dict(it for name, it in QUESTIONS.items() if name not in _UNKNOWN_TO[model])
        return f"The answer is {known[prompt]}." if str(prompt) in known else "I do not know."
    script = _SCRIPTS.get(str(prompt), [])
    return script[step] if step < len(script) else _OFF_SCRIPT


def _clerk(step: int, context: str) -> ScriptStep:
    """It writes the port if it can see one, and guesses if it cannot."""
    if step < len(SERVICES):
        return call("read_file", path=list(SERVICES)[step])
    seen = re.search(r"port (\d+)", context)
    written = call("write_file", path="staging.env", content=f"DB_PORT={seen[1] if seen else 5432}\n")
    return written if step == len(SERVICES) else "I wrote staging.env."
