"""The fork server imports this module, so that every Ray worker starts with its libraries loaded."""

import ray.dag.compiled_dag_node  # noqa: F401

import actors.session  # noqa: F401
import eventstore.sqlite.writable  # noqa: F401
import orchestrator.engine.worker  # noqa: F401
from orchestrator.providers import api

api.warm()
