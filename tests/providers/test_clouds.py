"""The vendors' SDK clients against servers of the test's own, from an agent file and dummy credentials."""

import asyncio
import hashlib
import hmac
import json
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import quote

import pytest

from orchestrator.agent_file.load import load_team
from orchestrator.config.endpoints import with_credentials
from orchestrator.config.keys import Keys
from orchestrator.model.errors import BadInput
from orchestrator.providers import clouds
from orchestrator.providers.api import call, describe
from tests.fake_model import FakeModel, error, say, think, use
from tests.providers.scenes import KEY, ask, encoder_for, entries, result, user

AWS = {"AWS_ACCESS_KEY_ID": "AKIDDUMMY", "AWS_SECRET_ACCESS_KEY": "dummy-secret-key"}
BEDROCK = "provider: amazon-bedrock, model: 'global.anthropic.claude-opus-4-5-20251101-v1:0'"


@pytest.fixture(autouse=True)
def no_ambient_credentials(monkeypatch, tmp_path):
    """No chain finds anything of this machine's, or looks for a metadata service."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "ANTHROPIC_", "OPENAI_", "CLOUDSDK_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")


@pytest.fixture
def team(tmp_path):
    def team(keys, env):
        (path := tmp_path / "agent.yaml").write_text(
            f"models: {{m: {{{keys}}}}}\nagents: {{root: {{model: m}}}}"
        )
        return load_team(path, env=env)

    return team


@pytest.fixture
def reached(team):
    def reached(keys, server, **env):
        loaded = team(f"{keys}, base_url: '{server.url}'", env)
        assert not any(value in loaded.model_dump_json() for name, value in env.items() if "KEY" in name)
        return with_credentials(loaded.agents["root"].choices[0].model, env)

    return reached


@pytest.fixture
def tokens():
    """A token endpoint. Gives its URL and the bodies that it got."""
    posted = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posted.append(self.rfile.read(int(self.headers["content-length"])).decode())
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"access_token": KEY, "expires_in": 3600}).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", posted
        server.shutdown()


def tool_loop(server, model, key):
    """Two steps, whose bytes must arrive as they were made. Gives the last request."""

    async def loop():
        growing, view = encoder_for(model), entries(user("word " * 2000))
        bodies = [growing.encode(view)]
        first = await call(model, bodies[0], key, lambda _: None)
        assert getattr(first, "stop", first) == "tools"
        view += entries(first.reply, result(first.reply.calls[0].id))
        bodies.append(growing.encode(view))
        return bodies, await call(model, bodies[1], key, lambda _: None)

    server.script = [think("Hm.") + use("shell"), say("Grüße.")]
    bodies, second = asyncio.run(loop())
    assert [request.body for request in server.requests] == bodies and not server.refused
    assert second.reply.text == "Grüße." and second.usage.cache_read > 2000
    return server.requests[1]


def signed_with(request, secret):
    """Signature Version 4, worked out from what arrived."""
    found = re.search(
        r"Credential=\w+/(\S+), SignedHeaders=(\S+), Signature=(\w+)", request.headers["authorization"]
    )
    scope, names, signature = found.groups()
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    canonical = ["POST", quote(request.path), "", headers, names, hashlib.sha256(request.body).hexdigest()]
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    key = f"AWS4{secret}".encode()
    for part in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{request.headers['x-amz-date']}\n{scope}\n{digest}"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex() == signature


def test_bedrock_signs_the_recorded_bytes_with_the_callers_keys(reached):
    with FakeModel(key=None) as server:
        model, key = reached(f"{BEDROCK}, thinking_budget: 2000", server, **AWS, AWS_REGION="eu-west-1")
        request = tool_loop(server, model, key)
    assert request.path == "/model/global.anthropic.claude-opus-4-5-20251101-v1:0/invoke-with-response-stream"
    assert "/eu-west-1/bedrock/" in request.headers["authorization"] and signed_with(
        request, "dummy-secret-key"
    )
    assert request.json["anthropic_beta"] == ["interleaved-thinking-2025-05-14"]
    assert "anthropic-beta" not in request.headers and request.messages[1].thinking == ["Hm."]


def test_a_named_aws_profile_wins_over_keys_in_the_environment(reached, tmp_path):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/config").write_text(
        "[profile work]\nregion = ap-south-1\naws_access_key_id = WORK\naws_secret_access_key = works\n"
    )
    with FakeModel(["Hi."], key=None) as server:
        model, key = reached(f"{BEDROCK}, provider_opts: {{profile: work}}", server, **AWS)
        assert ask(model, key=key).stop == "end"
    assert "/ap-south-1/" in server.requests[0].headers["authorization"] and signed_with(
        server.requests[0], "works"
    )


@pytest.mark.parametrize("options", ["{}", "{profile: absent}", "{profile: absent, region: eu-west-1}"])
def test_missing_aws_credentials_are_a_matter_of_keys(reached, options):
    with FakeModel(key=None) as server:
        model, key = reached(f"{BEDROCK}, provider_opts: {options}", server)
        assert ask(model, key=key).kind == "auth" and not server.requests


def test_bedrock_takes_an_api_key_and_its_errors_are_sorted(reached):
    script = [
        error(429, "Too many tokens"),
        error(400, "Input is too long for requested model."),
        say("Ha").broken(),
    ]
    with FakeModel(script) as server:
        model, key = reached(BEDROCK, server, AWS_BEARER_TOKEN_BEDROCK=KEY)
        failures = [ask(model, key=key) for _ in script]
    assert [failure.kind for failure in failures] == ["rate_limit", "overflow", "transient"]
    assert failures[2].message == "Overloaded" and len(server.requests) == 3


@pytest.mark.parametrize(
    ("keys", "env", "path", "query"),
    [
        (
            "provider: amazon-bedrock, model: openai.gpt-oss-120b-1",
            {"AWS_BEARER_TOKEN_BEDROCK": KEY},
            "/openai/v1/chat/completions",
            "",
        ),
        (
            "provider: google, model: claude-sonnet-4-5@20250929, token_key: T, "
            "provider_opts: {project: p, location: us-east5, publisher: anthropic}",
            {"T": KEY},
            "/v1/projects/p/locations/us-east5/publishers/anthropic/models/claude-sonnet-4-5@20250929:streamRawPredict",
            "",
        ),
        (
            "provider: google, model: gemini-3.8-flash, token_key: T",
            {"T": KEY, "GOOGLE_GENAI_USE_VERTEXAI": "1", "GOOGLE_CLOUD_PROJECT": "p"},
            "/v1/projects/p/locations/global/endpoints/openapi/chat/completions",
            "",
        ),
        ("provider: azure, model: gpt-5", {"AZURE_API_KEY": KEY}, "/openai/v1/responses", "api-version=v1"),
        (
            "provider: azure, model: my-4o, provider_opts: {api_version: 2024-10-21}",
            {"AZURE_OPENAI_AD_TOKEN": KEY},
            "/openai/deployments/my-4o/chat/completions",
            "api-version=2024-10-21",
        ),
    ],
)
def test_each_platform_gets_the_recorded_bytes_at_its_own_path(reached, keys, env, path, query):
    with FakeModel() as server:
        request = tool_loop(server, *reached(keys, server, **env))
    assert (request.path, request.headers[":query"]) == (path, query)


@pytest.mark.filterwarnings("ignore:The load_credentials_from_file")
def test_vertex_trades_a_credentials_file_for_a_token_once(reached, tokens, tmp_path):
    from cryptography.hazmat.primitives import serialization as s
    from cryptography.hazmat.primitives.asymmetric import rsa

    pem = rsa.generate_private_key(65537, 2048).private_bytes(
        s.Encoding.PEM, s.PrivateFormat.PKCS8, s.NoEncryption()
    )
    account = {"type": "service_account", "client_email": "a@p.test", "token_uri": tokens[0]}
    (file := tmp_path / "account.json").write_text(json.dumps(account | {"private_key": pem.decode()}))
    with FakeModel() as server:
        env = {"GOOGLE_APPLICATION_CREDENTIALS": str(file), "GOOGLE_CLOUD_PROJECT": "p"}
        tool_loop(server, *reached("provider: vertex, model: claude-opus-5-5", server, **env))
        env["GOOGLE_APPLICATION_CREDENTIALS"] += ".gone"
        failure = ask(reached("provider: vertex, model: claude-opus-5-5", server, **env)[0], key=None)
    assert len(tokens[1]) == 1 and failure.kind == "auth" and "account.json.gone" in failure.message


@pytest.mark.parametrize(
    "source", ["env: ID_TOKEN", "file: '${env.FILE}'", "command: [echo, dummy.identity]"]
)
def test_federation_trades_an_identity_token_for_access(reached, tmp_path, source):
    (file := tmp_path / "jwt").write_text("dummy.identity\n")
    rule = f"federation_rule_id: fdrl_1, organization_id: o, identity_token: {{{source}}}"
    auth = f"auth: {{type: workload_identity_federation, workload_identity_federation: {{{rule}}}}}"
    with FakeModel() as server:
        keys = f"provider: anthropic, model: claude-opus-5-5, {auth}"
        request = tool_loop(server, *reached(keys, server, ID_TOKEN="dummy.identity", FILE=str(file)))
    [exchange] = server.exchanges
    assert (exchange["assertion"], exchange["federation_rule_id"]) == ("dummy.identity", "fdrl_1")
    assert request.path == "/v1/messages"


@pytest.mark.parametrize(
    ("keys", "missing"),
    [
        ("provider: vertex, model: claude-opus-5-5", "GOOGLE_CLOUD_PROJECT"),
        ("provider: azure, model: gpt-5", "AZURE_OPENAI_ENDPOINT"),
        ("provider: azure, model: gpt-5, base_url: 'https://a.test'", "AZURE_API_KEY"),
    ],
)
def test_what_a_platform_lacks_is_named(team, keys, missing):
    with pytest.raises(BadInput, match=missing):
        with_credentials(team(keys, {}).agents["root"].choices[0].model, {})


def test_a_missing_extra_is_named_with_its_command(reached, monkeypatch):
    monkeypatch.setattr(clouds, "find_spec", lambda _: None)
    with FakeModel() as server:
        assert "pip install '.[bedrock]'" in ask(reached(BEDROCK, server, **AWS)[0], key=None).message


def test_a_platforms_models_are_priced_and_its_secrets_kept_from_tools(team):
    loaded = team(BEDROCK, {})
    facts = asyncio.run(describe(*with_credentials(loaded.agents["root"].choices[0].model, AWS)))
    assert (facts.window, facts.price.input) == (200_000, 5)
    assert Keys(loaded, AWS).env_without == {"AWS_ACCESS_KEY_ID": "AKIDDUMMY"}
    assert Keys(None, AWS).env_without == AWS
