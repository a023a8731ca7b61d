"""What every worker needs. Importing this does it once, before the workers are forked."""

import importlib

from orchestrator.providers import api

for _name in (
    "ray.dag.compiled_dag_node",
    "actors.session",
    "orchestrator.engine.worker",
    "eventstore.sqlite.writable",
):
    importlib.import_module(_name)
api.warm()
