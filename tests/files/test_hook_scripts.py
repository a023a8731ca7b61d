"""What a hook runs is protected or named, and what it only reads is left alone."""

import subprocess

import pytest

from orchestrator.files.git_config import GitConfig, run_by_hooks

FILES = {
    "scripts/chk.sh": "true",
    "scripts/outer.sh": '. "$(dirname "$0")/chk.sh"',
    "scripts/check.py": "from app import main\n",
    "hooks.d/one": "true",
    "app/main.py": "",
    "app/other.py": "",
    "manage.py": "",
    "tests/test_app.py": "",
    "Makefile": "lint:\n\tsh scripts/chk.sh\n",
    "package.json": '{"scripts": {"a": "npm run b", "b": "npm run a; sh scripts/chk.sh", '
    '"c": "sh hooks.d/one"}}',
}
CHECK = {"scripts/chk.sh"}


@pytest.mark.parametrize(
    ("hook", "protected", "named"),
    [
        ('"$(git rev-parse --show-toplevel)/scripts/chk.sh"', CHECK, set()),
        ('ROOT=`git rev-parse --show-toplevel`\n"${ROOT}"/scripts/chk.sh', CHECK, set()),
        ('"$(dirname "$0")/../../scripts/chk.sh" | grep -v ok', CHECK, set()),
        ('S=scripts/chk.sh\r\nif [ -f "$S" ]; then "$S"; fi\r', CHECK, set()),
        ("git diff | scripts/chk.sh || echo 'Please run app/main.py'", CHECK, set()),
        ("python -W ignore app/main.py app/other.py", {"app/main.py"}, set()),
        ("cd scripts && ./chk.sh", CHECK, set()),
        ("timeout 5 scripts/chk.sh  # not scripts/outer.sh", CHECK, set()),
        ("bash -e scripts/outer.sh", {"scripts/outer.sh", *CHECK}, set()),
        ('for f in hooks.d/*; do sh "$f"; done', {"hooks.d", "hooks.d/one"}, set()),
        ('for f in hooks.d/*; do "$f"; done', {"hooks.d", "hooks.d/one"}, set()),
        ("run-parts hooks.d", {"hooks.d", "hooks.d/one"}, set()),
        ("[ -f scripts/local.sh ] && . scripts/local.sh", {"scripts/local.sh"}, set()),
        ("python3 -m scripts.check", {"scripts/check.py"}, {"app/main.py"}),
        ("uv run scripts/check.py app/other.py", {"scripts/check.py"}, {"app/main.py"}),
        (f"sh scripts/{'x' * 300}.sh", set(), set()),
        ("make -s lint", set(), {"Makefile", *CHECK}),
        ("npm run a", set(), {"package.json", *CHECK}),
        ("python -m pytest -q", set(), {"tests/test_app.py"}),
        (
            "ruff check app ./manage.py; shellcheck scripts/*.sh scripts/chk.sh; bash -n scripts/chk.sh",
            set(),
            set(),
        ),
        ('for f in app/*.py; do python -m py_compile "$f"; lint $f; done', set(), set()),
        ('n=$(basename "$0"); s=$(dirname "$0")/../../$n; sh -e "$s" "$@"', set(), set()),
        ('for f in $(git diff --name-only); do case $f in\napp/*) lint "$f";; esac; done', set(), set()),
    ],
)
def test_what_a_hook_runs(tmp_path, hook, protected, named):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    for name, text in {**FILES, ".git/hooks/pre-commit": f"#!/bin/sh\n{hook}\n"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    for name in ("manage.py", "hooks.d/one"):
        (tmp_path / name).chmod(0o755)
    found = {str(it.relative_to(tmp_path)) for it in GitConfig({}).obeyed(tmp_path / ".git", tmp_path)}
    assert {it for it in found if not it.startswith(".git/")} == protected
    assert set(run_by_hooks(tmp_path, FILES, {})) == (protected | named) & FILES.keys()
