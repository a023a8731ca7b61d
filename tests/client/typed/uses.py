"""Uses of the public names. A line that ends in `# error: CODE` gets that error, and no other gets one."""

from pathlib import Path
from typing import Any, Literal, assert_type

from pydantic import BaseModel

import segue
from segue.testing import ScriptedModel


class Verdict(BaseModel):
    refunded: bool


class Referral(BaseModel):
    to: str


support = segue.Agent("support", output=Verdict)
plain = segue.Agent("plain", model=ScriptedModel(["Hello."]))


def agents() -> None:
    assert_type(support, segue.Agent[Verdict])
    assert_type(plain, segue.Agent[Any])
    assert_type(segue.Agent("lead", output=Referral, sub_agents=[support, plain]), segue.Agent[Referral])
    assert_type(segue.Agent("desk", handoffs=[support]), segue.Agent[Verdict])
    small = segue.Model(provider="openai", model="small", temperature=0, cost={"input": 1, "output": 2})
    segue.Agent("a", model=small, max_iterations=5, fallback={"models": [small]}, budget={"max_cost": 1})
    segue.Agent("a", instrucion="Help.")  # error: call-arg
    segue.Agent("a", max_iterations="five")  # error: arg-type
    segue.Agent("a", output=int)  # error: type-var
    segue.Model(provider="openai", temprature=0)  # error: call-arg
    segue.Model(provider="openai", max_tokens="many")  # error: arg-type


def outputs(client: segue.Client) -> None:
    result = client.run(support, "Go.")
    assert_type(result, segue.Result[Verdict])
    assert_type(result.output, Verdict | None)
    print(result.output.refunded)  # error: union-attr
    if result.output:
        assert_type(result.output.refunded, bool)
        print(result.output.typo)  # error: attr-defined
    assert_type(client.send("id", "Go.", agent=support).output, Verdict | None)
    assert_type(client.wait("id", agent=support).output, Verdict | None)
    assert_type(client.spawn("id", support, "Go.").output, Verdict | None)
    assert_type(client.upgrade("id", support).output, Verdict | None)
    for update in client.stream(support, "Go."):
        if update.type == "result":
            assert_type(update.result.output, Verdict | None)
        elif update.type == "text":
            print(update.tool)  # error: attr-defined
    summary = client.batch(support, "tasks", on_result=lambda task: assert_type(task.output, Verdict | None))
    assert_type(summary, segue.BatchSummary[Verdict])
    assert_type(summary.tasks[0].output, Verdict | None)
    client.batch(support, "tasks", on_result=referred)  # error: arg-type


def referred(task: segue.TaskStatus[Referral]) -> None: ...


def either(client: segue.Client) -> None:
    desk = segue.Agent("desk", output=Referral, handoffs=[support])
    if output := client.run(desk, "Go.").output:
        print(output.to)  # error: attr-defined


async def awaited(client: segue.AsyncClient) -> None:
    result = await client.run(support, "Go.")
    assert_type(result.output, Verdict | None)
    assert_type((await client.send("id", "Go.", agent=support)).output, Verdict | None)
    assert_type((await client.wait("id", agent=support)).output, Verdict | None)
    assert_type((await client.batch(support, "tasks")).tasks[0].output, Verdict | None)
    async for update in client.stream(support, "Go."):
        if update.type == "result":
            assert_type(update.result.output, Verdict | None)
    assert_type((await client.run("agent.yaml", "Go.")).output, Any)
    assert_type((await client.send("id", "Go.")).output, Any)
    assert_type((await client.approve("id")).output, Any)
    async for entry in client.events("id"):
        if entry.type == "tool_finished":
            assert_type(entry.event.result.error, bool)
    await client.run(support, "Go.", lables={})  # error: call-arg
    await client.sessions(status="done")  # error: arg-type


def unknown_outputs(client: segue.Client, agent: segue.Agent, result: segue.Result) -> segue.Result:
    print(result.output.refunded, client.run(agent, "Go.").output.refunded)
    assert_type(client.run(plain, "Go.").output, Any)
    assert_type(client.run("agent.yaml", "Go.").output, Any)
    assert_type(client.run(Path("agent.yaml"), "Go.").output, Any)
    assert_type(client.send("id", "Go.").output, Any)
    assert_type(client.wait("id").output, Any)
    assert_type(client.batch("agent.yaml", "tasks").tasks[0].output, Any)
    for update in client.stream(session="id"):
        if update.type == "result":
            assert_type(update.result.output, Any)
    return unknown_outputs(client, support, client.run(support, "Go."))


def settle(client: segue.Client) -> Verdict | None:
    result = client.run(support, "Go.")
    while result.status == "waiting":
        result = client.approve("id")
        result = client.wait(result.session)
    return result.output


def statuses(client: segue.Client, result: segue.Result, task: segue.TaskStatus, only: segue.Status) -> None:
    info: segue.SessionInfo = client.sessions(status=only)[0]
    print(result.status == "idle", result.outcome == "done", info.need == "approval", task.status == "done")
    print(result.status == "done")  # error: comparison-overlap
    print(result.outcome == "idle")  # error: comparison-overlap
    print(info.status == "done")  # error: comparison-overlap
    print(info.outcome == "idle")  # error: comparison-overlap
    print(info.need == "money")  # error: comparison-overlap
    print(task.status == "idle")  # error: comparison-overlap
    print(task.outcome == "idle")  # error: comparison-overlap
    print(task.need == "money")  # error: comparison-overlap
    client.sessions(status="done")  # error: arg-type
    client.purge(status="done")  # error: arg-type


def events(client: segue.Client, update: segue.Update, typed: segue.Update[Verdict]) -> list[segue.Event]:
    for entry in client.events("id"):
        assert_type((entry.seq, entry.data), tuple[int, dict[str, Any]])
        print(entry.type == "turn_finished")  # error: comparison-overlap
        if entry.type == "turn_ended":
            assert_type(entry.event.outcome, Literal["done", "failed", "refused", "interrupted"])
            print(entry.event.typo)  # error: attr-defined
    return list(client.events("id", follow=False))
