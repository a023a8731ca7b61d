"""Nothing that restricts access is accepted and then left without effect."""

import pytest

from orchestrator.model.team import Permissions

MCP = "toolsets: [{type: mcp, ref: 'docker:github'}]"


def test_sound_rules_pass_as_written(check, solo):
    rules = (
        "Shell:cmd=rm *:cwd=/",
        "read_*",
        "mcp:github:delete_*",
        "write_file:path=~/.ssh/*",
        "push_files",
    )
    checked = check(solo(MCP, f"permissions: {{deny: {list(rules)}}}"))
    assert (checked.team.permissions, checked.warnings) == (Permissions(deny=rules), ())


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("shell:rm *", "tool:argument=pattern"),
        ("shell:cmd = rm *", "tool:argument=pattern"),
        ("shell:cmd=", "tool:argument=pattern"),
        ("Bash(rm *)", "tool:argument=pattern"),
        ("shell, write_file", "tool:argument=pattern"),
        ("“shell:cmd=rm *”", "tool:argument=pattern"),
        ("shell:command=rm *", "no argument `command`"),
        ("write_file:pth=a", "Did you mean `path`"),
        ("wirte_file", "Did you mean `write_file`"),
        ("Bash", "Did you mean `shell`"),
        ("filesystem", "is a toolset"),
        ("fetch:url=${env.HOST}/*", "only in a path"),
    ],
)
def test_a_deny_rule_that_could_never_match_is_refused(refusal, solo, rule, cause):
    assert cause in refusal(solo(top=f"permissions: {{deny: ['{rule}']}}"))
    assert cause in refusal(solo(f"permissions: {{deny: ['{rule}']}}"))


@pytest.mark.parametrize(
    ("keys", "top", "cause"),
    [
        ("", "permissions: {deny: [launch]}", "no such tool"),
        (MCP, "permissions: {deny: [wirte_file]}", "Did you mean `write_file`"),
        (MCP, "permissions: {deny: ['mcp:githb:*']}", "Did you mean `github`"),
        ("toolsets: [{type: background_agents}]", "", "no agent to start"),
        ("toolsets: [{type: user_prompt, defer: true}]", "", "defer: has no effect"),
        ("permissions: {allow: [shell]}", "", "only narrows"),
        ("toolsets: [{type: filesystem, tools: [reed_file]}]", "", "Did you mean `read_file`"),
    ],
)
def test_a_doubtful_name_gets_a_warning(check, solo, keys, top, cause):
    (warning,) = check(solo(keys, top)).warnings
    assert cause in warning


@pytest.mark.parametrize("matcher", ["Shell", "edit_file | shell", "shel"])
def test_a_guarding_hook_that_would_never_run_is_refused(refusal, solo, matcher):
    assert "Did you mean" in refusal(
        solo(f"hooks: {{pre_tool_use: [{{matcher: {matcher}, hooks: [{{command: c}}]}}]}}")
    )


def test_a_hook_after_a_tool_that_has_none_is_a_warning(check, solo):
    hooks = "hooks: {post_tool_use: [{matcher: shell|transfer_task, hooks: [{command: c}]}]}"
    [warning] = check(solo(hooks)).warnings
    assert "no effect for `transfer_task`" in warning


def test_scripts_count_as_tools(check, solo):
    keys = "toolsets: [{type: script, shell: {Deploy: {cmd: c}}, tools: [Deploy]}]"
    assert check(solo(keys, "permissions: {ask: [deploy]}")).warnings == ()


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("tools: []", "every tool"),
        ("tools: ", "is blank"),
        ("allow_list: ", "is blank"),
        ("deny_list: ['*.pem']", "is a pattern"),
        ("allowed_domains: [a.example]", "applies only to fetch"),
        ("sandbox: {image: x}", "runtime: {sandbox: true}"),
    ],
)
def test_a_restriction_on_a_toolset_is_never_dropped(refusal, solo, keys, cause):
    assert cause in refusal(solo(f"toolsets: [{{type: filesystem, {keys}}}]"))
