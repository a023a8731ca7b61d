import pytest

from orchestrator.config.expand import expand, expand_prose
from orchestrator.config.slash import expand_command
from orchestrator.model.errors import BadInput

ENV = {"A": "a", "LOOP": "${env.A}", "OPENAI_API_KEY": "dummy", "XAI_API_KEY": "dummy"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("${env.A} ${A} $A", "a a a"),
        ("${env.B || 'b'} ${env.A || \"b\"}", "b a"),
        ("$UNSET costs $5", "$UNSET costs $5"),
        ("${env.LOOP}", "${env.A}"),
    ],
)
def test_variables_are_filled_in_once(text, expected):
    assert expand(text, ENV) == expected


def test_an_unset_variable_is_named():
    with pytest.raises(BadInput, match="variable MISSING"):
        expand("Bearer ${env.MISSING}", ENV)


def test_code_in_an_instruction_is_left_alone():
    assert expand_prose("${env.A}: echo $A ${A}", ENV) == "a: echo $A ${A}"


@pytest.mark.parametrize(
    ("prompt", "typed", "expected"),
    [
        ("Go.", "/go", "Go."),
        ("Go.", "/go and don't stop", "Go.\n\nand don't stop"),
        ("$2 from $1", '/go "New York" C:\\x rest', "C:\\x from New York\n\nrest"),
        ("$1", '/go 5" disk', '5"\n\ndisk'),
        ("Fix: $ARGUMENTS", "/go $A  ${env.A}", "Fix: $A  ${env.A}"),
        ("${env.A} for $1.50", "/go", "a for $1.50"),
        ("$OPENAI_API_KEY $XAI_API_KEY", "/go", "$OPENAI_API_KEY $XAI_API_KEY"),
        ("Go.", "/gone", "/gone"),
        ("Go.", "", ""),
    ],
)
def test_a_slash_command_stands_for_its_prompt(check, solo, prompt, typed, expected):
    agent = check(solo(f"commands: {{go: '{prompt}'}}")).team.agents["root"]
    assert expand_command(agent, typed, ENV) == expected
