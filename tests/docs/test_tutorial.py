"""docs/tutorial.md, as it is written there."""

import re

from tests.docs.console import DOCS, play
from tests.fake_model import FakeModel, use
from tests.harness import KEY_NAME


def scripted(request):
    if "Never deploy on a Friday" in request.text:
        return "Yes, unless tomorrow is a Friday."
    if not request.results:
        return use("read_file", path="NOTES.md")
    return "Nothing says how to roll back." if "important gap" in request.system else "On Tuesdays."


def steady(text):
    """Ids are random, and sizes follow the tools' descriptions and the tokenizer."""
    return re.sub(r"\b[0-9a-f]{12}\b|\d[\d,.]*k?|[▒█─]+", "#", text).split()


def test_it_goes_as_written(own_segue):
    history = (f"Release {n} went out in week {n % 52 + 1}, with no trouble.\n" for n in range(600))
    (own_segue.cwd / "NOTES.md").write_text("Deploys go out on Tuesdays.\n" + "".join(history))
    with FakeModel(scripted) as model:
        served = f"base_url: {model.url}, token_key: {KEY_NAME}, provider_opts: {{context_size: 200000}}"
        agents = re.search(r"(?s)```yaml\n(.*?)```", (DOCS / "tutorial.md").read_text())[1]
        (own_segue.cwd / "agent.yaml").write_text(f"{agents}providers: {{anthropic: {{{served}}}}}\n")
        play(own_segue, "tutorial.md", steady)
