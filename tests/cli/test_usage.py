import pytest


@pytest.mark.parametrize(
    ("arguments", "cause", "command"),
    [
        (["lss"], "Did you mean 'ls'", "segue"),
        (["compact", "a", "--budget", "100k"], "'--budget'", "segue compact"),
        (["tab", "close"], "Missing argument", "segue tab close"),
    ],
)
def test_a_mistyped_command_gets_two_lines(segue, arguments, cause, command):
    problem, remedy = segue(*arguments, code=2).stderr.splitlines()
    assert cause in problem
    assert remedy == f"See `{command} --help`."


def test_no_arguments_give_the_help(segue):
    done = segue(code=2)
    assert "Run agents" in done.stdout
    assert not done.stderr
