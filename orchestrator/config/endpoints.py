"""Fills in a model's API key, URL and cloud credentials from the environment. They are never stored."""

from collections.abc import Mapping

from orchestrator.config.expand import expand
from orchestrator.config.services import BUILT_IN, CLOUD_VARIABLES
from orchestrator.model.errors import BadInput
from orchestrator.model.team import Cloud, ModelConfig


def through_gateway(model: ModelConfig, env: Mapping[str, str]) -> ModelConfig:
    """Pins the model to the vendor's URL variable if that is set, so it never bypasses the gateway."""
    variable = service.url_variable if (service := BUILT_IN.get(model.provider)) else None
    if model.base_url or not (variable and env.get(variable, "").strip()):
        return model
    return model.model_copy(update={"base_url": f"${{env.{variable}}}", "gateway": True})


def with_credentials(model: ModelConfig, env: Mapping[str, str]) -> tuple[ModelConfig, str | None]:
    """Returns the model with placeholders filled in, and its key. Raises BadInput for an unset variable."""
    model = through_gateway(model, env)
    key = env.get(model.token_key, "").strip() if model.token_key else None
    if key == "":
        raise BadInput(f"{model.name} needs a key in {model.token_key}, which is not set.")
    filled: dict[str, object] = {}
    if model.base_url and "$" in model.base_url:
        if not (address := expand(model.base_url, env).strip()):
            raise BadInput(f"{model.name} needs its address in {model.base_url}, which is empty.")
        filled["base_url"] = address
    if model.headers:
        filled["headers"] = tuple((name, expand(value, env).strip()) for name, value in model.headers)
    if model.cloud:
        settings = _settings(model.cloud, env)
        key = key or settings.get("key")
        _require(model, settings, key)
        filled["cloud"] = Cloud(kind=model.cloud.kind, settings=tuple(settings.items()))
    return model.model_copy(update=filled) if filled else model, key


def available(model: ModelConfig, env: Mapping[str, str]) -> bool:
    """Returns whether its credentials are configured, without using the network."""
    try:
        reached, key = with_credentials(model, env)
    except BadInput:
        return False
    if reached.cloud and reached.cloud.kind == "bedrock":
        return bool(key or reached.cloud["profile"] or reached.cloud["access_key"])
    return True


def _settings(cloud: Cloud, env: Mapping[str, str]) -> dict[str, str]:
    written = {name: expand(value, env).strip() for name, value in cloud.settings}
    found = {
        setting: value
        for setting, names in CLOUD_VARIABLES[cloud.kind].items()
        if (value := next(filter(None, (env.get(name, "").strip() for name in names)), ""))
    }
    if written.get("profile"):
        # As in AWS's own tools, a named profile wins over keys in the environment.
        found = {"region": found.get("region", "")}
    return {name: value for name, value in (found | written).items() if value}


def _require(model: ModelConfig, settings: Mapping[str, str], key: str | None) -> None:
    assert model.cloud
    match model.cloud.kind:
        case "vertex" if "project" not in settings:
            missing = "its project in `provider_opts.project` or GOOGLE_CLOUD_PROJECT"
        case "azure" if not (key or "entra_token" in settings):
            missing = "a key in AZURE_API_KEY, or a token in AZURE_OPENAI_AD_TOKEN"
        case "bedrock" if not key and "access_key" in settings and "secret_key" not in settings:
            missing = "AWS_SECRET_ACCESS_KEY beside AWS_ACCESS_KEY_ID"
        case _:
            return
    raise BadInput(f"{model.name} needs {missing}, which is not set.")
