"""The engine's smaller decisions, without Ray."""

import os

from actors import log_files
from actors.nodes import version_mismatch
from actors.process import env_chunks
from orchestrator.engine.environments import Environments, unpacked
from orchestrator.engine.outcomes import PARK_AFTER, PROGRESS_EVENTS, FailureCount, RunResult
from orchestrator.system.engine_files import MAX_LOG_BYTES
from orchestrator.transport.launch import scrubbed

KILLED = RunResult("crashed", "its process was killed")


def test_a_session_that_keeps_crashing_runs_alone_and_then_is_parked():
    strikes = FailureCount()
    history = [(strikes.verdict(KILLED, 4), strikes.alone) for _ in range(PARK_AFTER)]
    assert history[:-1] == [(None, False)] + [(None, True)] * (PARK_AFTER - 2)
    assert "keeps crashing its actor" in history[-1][0]


def test_a_session_that_makes_progress_between_kills_is_never_parked():
    strikes = FailureCount()
    assert not any(strikes.verdict(KILLED, written) for written in [0, 1, 2, PROGRESS_EVENTS] * 50)
    assert not any(strikes.verdict(RunResult("dropped"), 0) for _ in range(50))


def test_a_damaged_log_parks_at_once():
    assert FailureCount().verdict(RunResult("damaged", "Event 3 is missing."), 0) == "Event 3 is missing."


def test_a_stream_inherits_the_latest_environment_of_its_nearest_ancestor():
    environments = Environments({"KEY": "engine"}, {"grandchild": "child", "child": "parent"}.get)

    def key():
        return unpacked(environments.of("grandchild"))[0]["KEY"]

    assert key() == "engine"
    for stream, value in [("parent", "old"), ("parent", "new"), ("child", "own")]:
        environments.give([stream], {"KEY": value})
        assert key() == value


def test_equal_environments_are_held_once_and_old_ones_are_forgotten():
    environments = Environments({}, lambda _: None, max_streams=100, max_bytes=5000)
    environments.give([str(number) for number in range(200)], {"KEY": "x" * 1000})
    assert environments.size < 1100
    assert unpacked(environments.of("0")) == [{}]
    for number in range(50):
        environments.give([str(number)], {"KEY": f"{number:1000}"})
    assert environments.size <= 5000
    assert unpacked(environments.of("49"))[0]["KEY"].strip() == "49"


def test_a_large_environment_travels_in_pieces_too_small_for_rays_object_store():
    env = {"LARGE": "x" * 300_000, "ODD": "\udcff"}
    parts = env_chunks(Environments(env, lambda _: None).of("a"))
    assert max(map(len, parts)) < 100_000
    assert unpacked(b"".join(parts)) == [env]


def test_rays_settings_pass_only_to_a_cluster_and_keys_never():
    env = {"PATH": "/bin", "ANTHROPIC_API_KEY": "k", "SEGUE_KEY": "k", "RAY_AUTH_MODE": "token"}
    assert scrubbed(env, cluster=False) == {"PATH": "/bin"}
    assert scrubbed(env, cluster=True) == {"PATH": "/bin", "RAY_AUTH_MODE": "token"}


def test_a_node_with_another_release_is_refused_by_name():
    assert version_mismatch("10.0.0.2", "1.0", "1.0") is None
    assert "10.0.0.2 has Segue 0.9, and the engine is 1.0" in version_mismatch("10.0.0.2", "0.9", "1.0")
    assert "does not have Segue" in version_mismatch("10.0.0.2", None, "1.0")


def test_logs_of_dead_workers_go_and_those_of_other_jobs_stay(tmp_path):
    (tmp_path / "events").mkdir()
    for number in range(100):
        pid = 2**23 + number  # Above any real one.
        for name in (f"worker-w{number}x-01-{pid}.out", f"core-w{number}x_{pid}.log", f"events/e_{pid}.log"):
            (tmp_path / name).touch()
    other, live = tmp_path / f"worker-other-02-{2**24}.out", tmp_path / f"worker-live-01-{os.getpid()}.out"
    other.touch()
    live.write_bytes(bytes(MAX_LOG_BYTES) + b"the end")
    log_files.sweep(tmp_path, "01")
    assert sum(path.is_file() for path in tmp_path.rglob("*")) == 3 * log_files.KEPT_WORKERS + 2
    assert other.exists()
    assert live.stat().st_size < MAX_LOG_BYTES / 2
    assert live.read_bytes().endswith(b"the end")
