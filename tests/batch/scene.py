import json

import segue

KEYLESS = segue.Model(provider="anthropic", model="a", base_url="http://127.0.0.1:9", token_key="ABSENT_KEY")
"""Its first task waits for a key, and keeps the others queued."""
SHARED = ("--sessions-per-actor", 50)
"""One process for a whole batch, which starts sooner than one for each task."""
THINK = [{"type": "think"}]


def write_tasks(directory, tasks, name="tasks.jsonl"):
    """`tasks` is a number, or the lines as dicts."""
    if isinstance(tasks, int):
        tasks = [{"id": f"t{n}", "prompt": f"Do task {n}."} for n in range(tasks)]
    path = directory / name
    path.write_text("".join(json.dumps(task) + "\n" for task in tasks))
    return path


def statuses(result):
    return {task["id"]: task["status"] for task in result["tasks"]}


def billed(model, input=1.0, output=5.0):
    """USD by the server's own count, whether or not its replies arrived."""
    usages = [request.usage for request in model.requests if request.usage]
    return sum(usage.context * input + usage.output * output for usage in usages) / 1e6
