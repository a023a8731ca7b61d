import pytest

from orchestrator.files.sandbox.confinement import require_sandbox
from orchestrator.model.errors import SegueError


def _problem():
    try:
        require_sandbox()
    except SegueError as error:
        return error.reason
    return ""


needs_sandbox = pytest.mark.skipif(bool(problem := _problem()), reason=problem)
