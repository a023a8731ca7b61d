"""This module validates an agent's final reply against its `structured_output` JSON Schema."""

import json
import re
from itertools import islice
from typing import Any

from orchestrator.model.errors import BadInput
from orchestrator.runtime.active import ActiveSession
from orchestrator.runtime.python_tools import call_program
from orchestrator.session import outcomes as o
from orchestrator.session.output import json_in

_MOST_PROBLEMS = 10


async def validate(active: ActiveSession) -> None:
    output = active.state.agent.output
    assert output
    try:
        value = json.loads(json_in(active.state.conversation.reply), parse_constant=int)
    except (ValueError, RecursionError) as error:
        active.report(o.OutputValidated(f"It is not JSON: {error}."))
        return
    if output.by_program:
        call_program(active, None)
    else:
        active.report(o.OutputValidated(_problems(value, json.loads(output.json_text))))


def _problems(value: Any, schema: dict[str, Any]) -> str:
    # Only an agent with a schema pays for these imports.
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import UnknownType
    from jsonschema.validators import validator_for
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    try:
        # The empty registry fetches no `$ref`.
        errors = validator_for(schema, Draft202012Validator)(schema, registry=Registry()).iter_errors(value)
        return "\n".join(
            f"{each.json_path}: {each.message[-300:]}" for each in islice(errors, _MOST_PROBLEMS)
        )
    except RecursionError:
        return "It is nested too deeply."
    except (UnknownType, Unresolvable, TypeError, AttributeError, re.error) as error:
        cause = str(error).partition("\n")[0]
        raise BadInput(f"The structured_output schema cannot be used: {cause}") from None
