"""`launch` starts the engine as a background process, which outlives the command and its terminal."""

import os
import select
import subprocess
import sys
from collections.abc import Mapping

from eventstore.codec import pack, unpack
from orchestrator.model.errors import SegueError
from orchestrator.system.engine_files import EngineFiles, open_private

START_SECONDS = 120

_KEPT = {
    *("HOME", "LANG", "LOGNAME", "PATH", "TMPDIR", "TZ", "USER"),
    *("LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONPYCACHEPREFIX", "PYTHONUSERBASE", "VIRTUAL_ENV"),
    *("SEGUE_OFFLINE", "TIKTOKEN_CACHE_DIR", "XDG_CACHE_HOME", "XDG_DATA_HOME"),
    *("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"),
    *("ALL_PROXY", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_DIR", "SSL_CERT_FILE"),
    # Where the clouds' SDKs look for credentials. None is a secret itself.
    *("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_EC2_METADATA_DISABLED", "AWS_ROLE_ARN"),
    *("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
    *("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
    *("CLOUDSDK_CONFIG", "NO_GCE_CHECK"),
    *("all_proxy", "http_proxy", "https_proxy", "no_proxy"),
}


def scrubbed(env: Mapping[str, str], *, cluster: bool) -> dict[str, str]:
    """Returns the environment for the engine's processes. Other programs can read it, so it has no keys.

    RAY_* variables are kept only for joining the user's cluster. Segue's private Ray takes none from outside.
    """
    prefixes = ("LC_", "RAY_") if cluster else ("LC_",)
    return {name: value for name, value in env.items() if name in _KEPT or name.startswith(prefixes)}


def launch(files: EngineFiles, env: Mapping[str, str], ray_address: str | None) -> None:
    """Returns when the engine accepts commands. `env` is for the sessions that no caller has given one."""
    log = open_private(files.log, os.O_APPEND)
    try:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "actors.engine"],
            cwd=files.home,
            env=scrubbed({**os.environ, **env}, cluster=ray_address is not None),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
        )
    finally:
        os.close(log)
    with process:
        assert process.stdin and process.stdout
        process.stdin.write(pack({"env": dict(env), "ray_address": ray_address}))
        process.stdin.close()
        answered = select.select([process.stdout], [], [], START_SECONDS)[0]
        report = process.stdout.read() if answered else b""
    if not report:
        raise SegueError(f"The engine did not start. See {files.log}, and run `segue doctor`.")
    if problem := unpack(report):
        raise SegueError(problem)
