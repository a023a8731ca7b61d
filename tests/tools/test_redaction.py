import pytest

from orchestrator.model.credentials import redacted

TOKEN = "ghp_" + "A1b2C3d4" * 5
SHAPES = [
    *(
        start + "A1b2C3d4" * 5
        for start in ("sk-", "sk_live_", "gho_", "github_pat_", "hf_", "npm_", "glpat-", "xoxb-")
    ),
    *(
        start + "A1b2C3d4" * 5
        for start in ("gsk_", "whsec_", "dop_v1_", "shpat_", "xai-", "pypi-", "ya29.", "GOCSPX-")
    ),
    "AKIA" + "A1B2" * 4,
    "eyJhbGciOiJI.eyJzdWIiOiIx.c2ln",
]


@pytest.mark.parametrize("token", SHAPES)
def test_the_quick_look_misses_no_vendors_token(token):
    assert redacted(f"a {token} b") == redacted(f"a {token} b", thorough=True) == "a [REDACTED] b"


@pytest.mark.parametrize(
    ("level", "shown"),
    [
        ("off", f"{TOKEN} DB_PASSWORD=hunter22"),
        ("results", "[REDACTED] DB_PASSWORD=hunter22"),
        ("all", "[REDACTED] DB_PASSWORD=[REDACTED]"),
    ],
)
def test_what_a_tool_prints_is_redacted_by_level(bench, cwd, level, shown):
    (cwd / "conf").write_text(f"{TOKEN} DB_PASSWORD=hunter22")
    assert bench("filesystem", redaction=level).text("read_file", path="conf") == shown


def test_a_redacted_file_cannot_be_written_back_over_its_secret(bench, cwd):
    (cwd / "conf").write_text(f"key {TOKEN}\nport 1\n")
    tools = bench("filesystem", redaction="results")
    seen = tools.text("read_file", path="conf")
    assert "in place of a credential" in tools.error(
        "write_file", path="conf", content=seen.replace("1", "2")
    )
    tools.text("edit_file", path="conf", edits=[{"oldText": "port 1", "newText": "port 2"}])
    assert (cwd / "conf").read_text() == f"key {TOKEN}\nport 2\n"


def test_a_token_is_taken_out_of_a_calls_arguments(bench):
    assert (
        bench("shell", redaction="all").screen("shell", cmd=f"curl {TOKEN}").arguments
        == '{"cmd": "curl [REDACTED]"}'
    )
