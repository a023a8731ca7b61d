"""This module prints the report of `segue why`: when a text entered and left the model's context."""

from orchestrator.cli.output import say
from orchestrator.display import why
from orchestrator.verbs.read.replay import Story


def print_story(story: Story) -> None:
    if not story.steps:
        say(f"That text was never in the context of {story.session}. `segue search` looks in every session.")
        return
    for step, sentence, colour in why.steps(story):
        if colour == "dim":
            say(f"{sentence} (--json lists them)", colour)
            continue
        where = "" if step.session == story.session else f" of {step.session}"
        say(f"Event {step.seq}{where}: {sentence}", colour)
        say(f"    {step.detail}", "dim")
    say()
    for line in why.requests(story):
        say(line)
    say(why.verdict(story), "bold")
    if not story.in_context and (name := next((step.handle for step in story.steps if step.handle), None)):
        say(f"The agent can read the original with its `recall` tool and the handle {name}.")
