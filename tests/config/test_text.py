"""Files and text as people save them: instructions, prompt files, variables, code and emoji."""

import json

import pytest

from orchestrator.agent_file.load import load_team
from orchestrator.config.slash import expand_command
from orchestrator.config.text_files import read_env_file
from orchestrator.model.errors import BadInput
from orchestrator.tools.permissions import decide
from orchestrator.tools.surroundings import prompt_files

WINDOWS = "Rules\nDon’t guess: señal".encode("cp1252")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_instruction_files_are_joined_in_order(check, solo, tmp_path, encoding):
    (tmp_path / "a.md").write_bytes("Один\r\n${env.TONE}\r\n".encode(encoding))
    (tmp_path / "b.md").write_text("Two\n")
    agent = check(solo("instruction_file: [a.md, ./b.md]")).team.agents["root"]
    assert agent.instruction == "Один\n${env.TONE}\n\nTwo"


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("instruction_file: old.md", "not valid UTF-8 (byte 0x92 in line 2). Save it as UTF-8."),
        ("instruction_file: gone.md", "No such file"),
        ("instruction_file: .", "is a directory"),
        ("instruction_file: key.md", "API key"),
        ("instruction_file: key.md, instruction: Hi", "Keep one"),
    ],
)
def test_an_unusable_instruction_file_is_refused(refusal, solo, tmp_path, keys, cause):
    (tmp_path / "old.md").write_bytes(WINDOWS)
    (tmp_path / "key.md").write_text("Use ${env.OPENAI_API_KEY}")
    assert cause in refusal(solo(keys))


def test_a_prompt_file_is_never_garbled_or_skipped_in_silence(tmp_path):
    project, file = tmp_path / "project", tmp_path / "team" / "agent.yaml"
    project.mkdir(), file.parent.mkdir()
    (project / "RULES.md").write_bytes(WINDOWS)
    (file.parent / "style.md").touch()
    with pytest.raises(BadInput, match=r"RULES.md is not valid UTF-8"):
        prompt_files(["RULES.md"], project, {}, file)
    found, (misspelt, relative) = prompt_files(["RULSE.md", "./style.md"], project, {}, file)
    assert found == () and "Did you mean RULES.md?" in misspelt and "beside the agent file" in relative


@pytest.mark.parametrize("folder", ["~", "$HOME", "${HOME}", "${env.HOME}", "${env.NONE || '~'}"])
def test_a_path_means_the_same_everywhere(write, tmp_path, folder):
    home = tmp_path / "home"
    home.mkdir()
    (home / "a.md").write_text("Found.")
    env, path = {"HOME": str(home)}, f"{folder}/a.md"
    root = {"model": "openai/x", "instruction_file": path, "add_prompt_files": [path]}
    document = {"agents": {"root": root}, "permissions": {"deny": [f"read_file:path={path}"]}}
    team = load_team(write(json.dumps(document)), env=env)
    [found], _ = prompt_files(team.agents["root"].prompt_files, tmp_path, env, tmp_path)
    verdict = decide("read_file", {"path": f"{home}/a.md"}, [team.permissions], cwd=tmp_path, home=str(home))
    assert (team.agents["root"].instruction, found.text, verdict.decision) == ("Found.", "Found.", "deny")


def test_a_rule_whose_variable_has_no_value_is_refused(write, solo):
    with pytest.raises(BadInput, match="SECRETS"):
        load_team(write(solo(top="permissions: {deny: ['read_file:path=${SECRETS}/*']}")), env={})


@pytest.mark.parametrize(
    "code", ["```js\nsay(`${formatPrice(sum)} for ${name}`, `${env.a.b}`)\n```", "Write `${items.map(f)}`."]
)
def test_code_stays_text(check, code):
    root = {"model": "auto", "instruction": code + "\nOr ${format(x)}.", "commands": {"go": code}}
    checked = check(json.dumps({"agents": {"root": root}}))
    agent = checked.team.agents["root"]
    assert (agent.instruction, expand_command(agent, "/go", {})) == (root["instruction"], code)
    assert checked.warnings == ()


def test_an_emoji_may_be_two_escapes_and_quoted_escapes_stay(check, refusal, solo):
    text = "Smile 😀, written \\ud83d\\ude00"
    document = json.dumps({"agents": {"😀": {"model": "auto", "instruction": text}}}, indent="\t")
    assert check(document).team.agents["😀"].instruction == text
    assert check(solo(r"instruction: 'a \ud83d'")).team.agents["root"].instruction == r"a \ud83d"
    assert "half of a character" in refusal(solo(r'instruction: "a \ud83d"'))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_env_file_goes_over_the_shell(tmp_path, encoding):
    lines = ["A=new", "", "# note", "export B = 'p${A}$x'", 'C="${A}/${OLD}" # why', "OLD", "D=ü", "E="]
    (tmp_path / ".env").write_bytes("\r\n".join(lines).encode(encoding))
    found = read_env_file(tmp_path / ".env", {"A": "old", "OLD": "o"})
    assert found == {"A": "new", "B": "p${A}$x", "C": "new/o", "OLD": "o", "D": "ü", "E": ""}


@pytest.mark.parametrize("line", ["KEY: s3cret", 'KEY="s3cret', "s3cret", "set KEY=s3cret"])
def test_a_bad_line_of_an_env_file_is_named_and_not_repeated(tmp_path, line):
    (tmp_path / ".env").write_text(f"A=1\n\n{line}\n")
    with pytest.raises(BadInput, match=r"\.env:3: ") as caught:
        read_env_file(tmp_path / ".env", {})
    assert "s3cret" not in str(caught.value)
