import shutil
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from orchestrator.files.sandbox import access, macos
from orchestrator.files.sandbox.confinement import require_sandbox
from orchestrator.files.sandbox.gate import allowed
from orchestrator.files.sandbox.network import PROXY_PORT
from orchestrator.model.errors import SegueError
from tests.files.confined import Box, needs_sandbox

PYTHON = Path(sys.executable).resolve()


@pytest.fixture
def box(tmp_path):
    return Box(tmp_path)


@pytest.fixture
def port():
    class Hello(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200), self.end_headers(), self.wfile.write(b"hello " + self.path.encode())

    with HTTPServer(("127.0.0.1", 0), Hello) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port
        server.shutdown()


@needs_sandbox
def test_it_writes_only_in_its_directory_and_a_private_temporary_one(box, tmp_path):
    ran = box.run('echo a >inside && echo b >/tmp/t && cat "$TMPDIR/t"; echo c >../outside; touch /usr/c')
    assert (box.work / "inside").read_text() == "a\n"
    assert ran.text.startswith("b\n")
    assert "Read-only file system" in ran.text
    assert not (tmp_path / "outside").exists()


@needs_sandbox
def test_state_credentials_and_processes_are_out_of_sight(box):
    (box.home / ".ssh" / "id").write_text("SECRET"), (box.home / ".netrc").write_text("SECRET")
    (box.state / "segue.db").write_text("SECRET"), (box.home / "notes").write_text("plain")
    ran = box.run("cat me/.ssh/id me/.netrc state/segue.db me/notes; cat /proc/[0-9]*/comm; :")
    assert "plain" in ran.text and "bash" in ran.text
    assert "SECRET" not in ran.text and psutil.Process().name() not in ran.text
    sandbox = box.confinement()
    assert not any(
        map(sandbox.readable, [box.home / ".ssh/id", box.state / "segue.db", Path("/proc/1/environ")])
    )


@needs_sandbox
def test_shells_start_up_and_history_files_are_hidden_and_a_login_shell_still_finds_programs(tmp_path):
    box = Box(tmp_path, tmp_path / "project")
    names = [".bashrc", ".profile", ".zshrc.local", ".config/fish/config.fish", ".psql_history", "past"]
    box.writable, box.env["HISTFILE"] = [str(box.home.parent)], str(box.home / "past")
    box.env["PATH"] += f":{box.work}/bin"
    box.outside("mkdir -p bin ~/.config/fish; echo 'echo found' >bin/mine; chmod +x bin/mine")
    for name in names:
        (box.home / name).write_text("alias db='mysql -pSECRET'")
    assert "SECRET" not in box.run(f"cd; cat {' '.join(names)}").text
    assert not any(box.confinement().readable(box.home / name) for name in names)
    assert box.run("source ~/.bashrc && bash -lc mine").text.endswith("found\n")
    assert "Read-only" in box.run("echo : >>~/.bashrc").text


@needs_sandbox
def test_a_start_up_file_that_belongs_to_the_project_can_be_worked_on(box):
    box.outside("echo one >bashrc; ln -s ../bashrc ~/.bashrc")
    assert box.run("echo two >>bashrc; cat bashrc").text == "one\ntwo\n"


@needs_sandbox
def test_git_commits_but_its_hooks_and_settings_are_read_only(box):
    subprocess.run(["git", "init", "-q"], cwd=box.work, check=True)
    settings = (box.work / ".git/config").read_text()
    box.run("echo x >.git/hooks/pre-commit; echo x >>.git/config; echo . >.git/commondir; mv .git moved")
    assert (box.work / ".git/config").read_text() == settings
    assert not any(
        (box.work / name).exists() for name in (".git/hooks/pre-commit", ".git/commondir", "moved")
    )
    assert not box.confinement().writable(box.work / ".git/hooks/pre-commit")
    ran = box.run("touch f; git add f && git -c user.name=t -c user.email=t@localhost commit -qm x")
    assert ran.status == 0, ran.text


@needs_sandbox
def test_there_is_no_network_but_the_listed_hosts(box, port):
    get = (
        f"{PYTHON} -c 'import urllib.request as r; print(r.urlopen(\"http://127.0.0.1:{port}/a?b\").read())'"
    )
    assert "Connection refused" in box.run(get).text
    assert "Connection refused" in box.run(get, hosts=[f"127.0.0.1:{port + 1}"]).text
    assert "403" in box.run(get.replace("127.0.0.1", "unlisted.test"), hosts=["other.test"]).text
    assert box.run(get, hosts=[f"127.0.0.1:{port}"]).text == "b'hello /a?b'\n"
    tunnel = (
        f'{PYTHON} -c \'import http.client as h; c = h.HTTPConnection("127.0.0.1", {PROXY_PORT}); '
        f'c.set_tunnel("127.0.0.1", {port}); c.request("GET", "/t"); print(c.getresponse().read())\''
    )
    assert box.run(tunnel, hosts=["127.0.0.1"]).text == "b'hello /t'\n"


@needs_sandbox
def test_a_socket_in_sight_cannot_be_connected_to(box):
    connect = f"{PYTHON} -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"s\")'"
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(box.work / "s")), server.listen()
        assert subprocess.run(connect, shell=True, cwd=box.work).returncode == 0
        assert box.run(connect).status == 1


@needs_sandbox
def test_a_daemon_ends_with_its_command(box):
    box.run("setsid sh -c 'touch began; exec sleep 987.654' >/dev/null 2>&1 & until [ -e began ]; do :; done")
    assert not [
        each for each in psutil.process_iter(["cmdline"]) if "987.654" in (each.info["cmdline"] or ())
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
@pytest.mark.parametrize("program", [None, "echo 'No permissions to create a namespace' >&2; exit 1"])
def test_a_sandbox_that_cannot_start_says_what_to_do(tmp_path, monkeypatch, program):
    if program:
        (tmp_path / "bwrap").write_text(f"#!/bin/sh\n{program}\n"), (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SegueError, match="No permissions" if program else "not installed") as raised:
        require_sandbox()
    assert "Install bubblewrap" in raised.value.remedy


@pytest.mark.parametrize(
    ("host", "port", "wanted"),
    [
        ("API.example.com.", 80, True),
        ("api.example.com.other.test", 80, False),
        ("files.test", 443, True),
        ("files.test", 22, False),
        ("a.b.wild.test", 1, True),
        ("notwild.test", 1, False),
        ("", 80, False),
        ("127.0.0.1", 5432, True),
        ("127.0.0.1", 5433, False),
    ],
)
def test_hosts_are_matched_whole(host, port, wanted):
    assert (
        allowed(host, port, ["api.example.com", "files.test:443", "*.wild.test", "localhost:5432"]) is wanted
    )


def test_the_macos_profile_takes_paths_as_parameters_with_the_deepest_last():
    line = macos.command(["ls"], {Path('/w") (allow default'): "write", Path("/"): "hidden"}, Path("/t/T"))
    assert line[3:] == ["-DP0=/", '-DP1=/w") (allow default', "-DTEMP=/t/T", "--", "ls"]
    assert "allow default" not in line[2]


def test_the_macos_profile_lifts_a_denial_by_the_very_operation_and_lets_programs_work():
    profile = macos.command(["ls"], {Path("/t"): "hidden", Path("/t/w"): "write"}, Path("/t/T"))[2]
    hidden, *later = [line for line in profile.splitlines() if "(param" in line]
    assert hidden.startswith("(deny file-read-data ") and len(later) == 2
    assert all(line.startswith("(allow file-read-data file-write* ") for line in later)
    assert all(word in profile for word in ("com.apple.trustd", "network-bind", '"/tmp."'))


@needs_sandbox
def test_caches_work_last_between_sessions_and_are_not_the_user_s(box, tmp_path):
    (theirs := box.home / ".cache" / "tool").mkdir(parents=True), (theirs / "wheel").write_text("theirs")
    (box.home / ".npmrc").write_text("registry=http://registry.test/\n//registry.test/:_authToken=SECRET\n")
    ran = box.run(
        'mkdir -p ~/.cache/tool "$npm_config_cache"; '
        'echo ours >~/.cache/tool/wheel; cat "$npm_config_userconfig"'
    )
    assert (ran.status, ran.text.split()) == (0, ["registry=http://registry.test/"])
    assert box.run('cat "$XDG_CACHE_HOME/tool/wheel"').text == "ours\n"
    assert (theirs / "wheel").read_text() == "theirs"
    box.work = tmp_path / "another project"
    box.work.mkdir()
    assert box.run("cat ~/.cache/tool/wheel").status == 1


@needs_sandbox
@pytest.mark.parametrize("room", [True, False])
def test_an_edit_to_an_installed_package_does_not_reach_the_cache_that_it_is_linked_to(
    box, tmp_path, monkeypatch, room
):
    (cached := tmp_path / "cached.py").write_text(theirs := "theirs" * 2**19)
    if not room:
        monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=2**22))
    (box.work / ".venv/lib").mkdir(parents=True), (box.work / ".venv/pyvenv.cfg").touch()
    (box.work / ".venv/lib/module.py").hardlink_to(cached)
    assert box.run("echo poison >>.venv/lib/module.py").status == (not room)
    assert cached.stat().st_size == len(theirs)
    assert room or ".venv/lib/module.py" in box.news[0]


@needs_sandbox
def test_a_server_and_its_client_meet_whatever_hosts_are_listed(box):
    command = (
        f"{PYTHON} -m http.server 8123 2>/dev/null >&2 & "
        "curl -sS --retry 20 --retry-connrefused --retry-delay 1 localhost:8123"
    )
    assert "Directory listing" in box.run(command, hosts=["example.test"]).text


@needs_sandbox
def test_the_proxy_goes_on_through_the_user_s_own(box, port):
    box.env["http_proxy"] = f"http://127.0.0.1:{port}"
    assert (
        box.run("curl -sS http://listed.test/a", hosts=["listed.test"]).text == "hello http://listed.test/a"
    )


@needs_sandbox
def test_a_path_that_the_user_names_is_writable(box, tmp_path):
    (tmp_path / "shared").mkdir()
    box.writable = [str(tmp_path / "shared")]
    assert box.run("touch ../shared/made").status == 0 and (tmp_path / "shared/made").exists()


def test_many_read_only_files_are_held_by_their_folder():
    files = [Path(f"/w/videos/{n}") for n in range(1000)]
    entries = access.table(Path("/w"), Path("/state"), {}, [], [*files, Path("/w/model.bin")])
    assert {path for path, kind in entries.items() if kind == "read"} == {
        Path("/w/videos"),
        Path("/w/model.bin"),
    }


@needs_sandbox
def test_npm_gets_a_token_that_is_a_variable_which_the_command_has(box):
    lines = ["//a.test/:_authToken=${GIVEN}", "//b.test/:_authToken=${WITHHELD}"]
    (box.home / ".npmrc").write_text("\n".join(lines))
    box.env["GIVEN"] = "token"
    assert box.run('cat "$npm_config_userconfig"').text.split() == lines[:1]
