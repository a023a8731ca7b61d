"""A state directory that is not on a local disk, or cannot be used."""

from types import SimpleNamespace

import psutil
import pytest

from orchestrator.system.home import network_warning
from orchestrator.verbs.admin.doctor import Doctor
from tests.fake_model import FakeModel
from tests.harness import agent_file


@pytest.fixture
def mount(monkeypatch):
    mounts = [SimpleNamespace(mountpoint="/", fstype="ext4")]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    return lambda path, kind: mounts.append(SimpleNamespace(mountpoint=str(path), fstype=kind))


def test_only_the_nearest_and_topmost_mount_counts(tmp_path, mount):
    (tmp_path / "link").symlink_to(tmp_path / "net")
    mount(tmp_path / "net", "autofs")
    mount(tmp_path / "net", "nfs4")
    mount(tmp_path / "net" / "local", "tmpfs")
    mount(tmp_path / "ssh", "fuse.sshfs")
    assert "(nfs4)" in network_warning(tmp_path / "link" / "not-made-yet")
    assert "(fuse.sshfs)" in network_warning(tmp_path / "ssh")
    assert network_warning(tmp_path / "net" / "local" / "state") is None
    assert network_warning(tmp_path / "network") is None


@pytest.mark.sqlite
def test_doctor_and_the_engine_name_a_network_file_system(local, mount):
    home, link = local.connection.home, local.connection.link
    mount(home.parent, "nfs")
    link.up()
    warning = f"{home} is on a network file system (nfs)"
    assert warning in link.status().warning and warning in link.files.log.read_text()
    assert warning in repr(local.call(Doctor()))


@pytest.mark.sqlite
def test_no_session_is_named_that_was_never_stored(own_segue, tmp_path):
    own_segue.home.mkdir()
    (own_segue.home / "segue.db").mkdir()
    with FakeModel([]) as model:
        failed = own_segue("run", agent_file(tmp_path, model), "Go.", code=1)
    assert "segue.db" in failed.stderr and "Session" not in failed.stderr
