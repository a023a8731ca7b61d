"""An odd tool works as it reads, or is refused by name. No `repr` passes for a result."""

from __future__ import annotations

import array
import collections
import contextlib
import dataclasses
import datetime
import functools
import io
import itertools
import json
import pathlib
import sqlite3
import subprocess
import sys
from typing import TYPE_CHECKING, Annotated

import pytest
from PIL import Image
from pydantic import BaseModel, Field

import segue
from orchestrator.client.functions import Function
from segue.testing import ScriptedModel, call
from tests.client.test_tools import once, results

if TYPE_CHECKING:
    from decimal import Decimal


def picture(kind="PNG", size=(4, 4)):
    Image.new("RGB", size, "red").save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


def returning(client, values):
    """Returns the results of one reply that has a call for each value, and the model."""

    def give(n: int):
        return values[n]()

    model = ScriptedModel([[call("give", n=n) for n in range(len(values))], "Done."])
    result = client.run(segue.Agent("a", model=model, tools=[give]), "Go.")
    assert result.reply == "Done."
    client.verify(result.session)
    return results(client, result.session), model


async def later():
    return 1


async def later_still():
    return later()


async def counting():
    yield 1
    yield {"b": 2}


async def endless():
    while True:
        yield "x" * 100_000


def failing():
    yield 1
    raise KeyError("midway")


def row():
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.row_factory = sqlite3.Row
        return db.execute("select 7 as number").fetchall()


def looped():
    (it := []).append(it)
    return it


class Thing:
    pass


class Order:
    def __str__(self):
        return "Order object (7)"


class Address:
    def __str__(self):
        return "1 Main Street"


@dataclasses.dataclass
class Box:
    held: object


class Loose(BaseModel):
    held: object


def test_odd_results_are_sent_as_they_read(client):
    cases = {
        counting: '[1,{"b":2}]',
        later_still: "1",
        lambda: (n for n in "ab"): '["a","b"]',
        lambda: {
            "r": range(2),
            "d": collections.deque([1]),
            "k": {3: 4}.keys(),
        }: '{"r":[0,1],"d":[1],"k":[3]}',
        lambda: array.array("d", [0.5]): "[0.5]",
        row: '[{"number":7}]',
        lambda: [
            pathlib.Path("a/b"),
            datetime.date(2020, 1, 2),
            Address(),
        ]: '["a/b","2020-01-02","1 Main Street"]',
        lambda: "ünï".encode(): "ünï",
        lambda: Box(b"text"): '{"held":"text"}',
        lambda: [float("nan"), float("-inf")]: '["NaN","-Infinity"]',
        lambda: ["\ud800"]: '["?"]',
        lambda: [1, KeyError("k")]: """[1,"KeyError: 'k'"]""",
    }
    assert returning(client, list(cases))[0] == [(text, False) for text in cases.values()]


def test_a_result_without_a_true_form_is_an_error(client):
    cases = {
        Thing: "the type Thing, which has no JSON form",
        Order: "the type Order",
        lambda: {"a": [Box(Thing())]}: "the type Thing",
        lambda: {Thing(): 1}: "the type Thing",
        lambda: Loose(held=Thing()): "the type Thing",
        lambda: print: "no JSON form",
        lambda: Thing: "no JSON form",
        lambda: [later()]: "never awaited",
        lambda: {"a": counting()}: "never awaited",
        lambda: b"%PDF\xff\x00": "neither an image nor UTF-8 text",
        lambda: ValueError("no"): "ValueError: no",
        lambda: itertools.repeat("x" * 100_000): "is over 8,000,000 characters",
        lambda: [picture()] * 21: "over 20 images",
        endless: "is over 8,000,000 characters",
        failing: "KeyError: 'midway'",
        looped: "contains itself",
    }
    for (text, error), words in zip(returning(client, list(cases))[0], cases.values(), strict=True):
        assert error and words in text and " at 0x" not in text


def test_images_reach_the_model_checked(client):
    values = [
        picture,
        lambda: ["Before", picture("JPEG"), "After", Image.new("CMYK", (3, 3))],
        lambda: {"chart": Image.new("L", (4000, 10))},
        lambda: picture()[:30],
    ]
    found, model = returning(client, values)
    assert [text for text, _ in found] == [
        "[Image 1]",
        "Before\n[Image 1]\nAfter\n[Image 2]",
        '{"chart":"[Image 1]"}\n[Image 1: Scaled from 4000×10 to 2000×5 pixels.]',
        "[Image 1]\n[Left out: image 1. The PNG image is damaged or cut short.]",
    ]
    sent = json.dumps(model.requests[1])
    assert (sent.count("data:image/png;base64"), sent.count("data:image/jpeg;base64")) == (3, 1)


def test_an_async_generator_is_run_to_its_end(client):
    @segue.tool(repeatable=True)
    async def pages(n: int):
        for page in range(n):
            yield f"page {page}"

    assert once(client, pages, n=2) == ('["page 0","page 1"]', False)


def test_types_may_be_local_or_only_for_a_type_checker(client):
    class Point(BaseModel):
        x: int

    def across(money: Decimal, points: list[Point], call: segue.ToolCall[Decimal]) -> Decimal:
        return points[0].x

    tool = functools.partial(across, money=1)
    tool.__name__ = "across"
    assert once(client, tool, points=[{"x": 3}]) == ("3", False)


def test_annotations_and_a_call_method_describe_a_tool():
    @dataclasses.dataclass
    class Finder:
        def __call__(
            self,
            a: Annotated[int, "How many."],
            b: Annotated[str, "Which."] | None = None,
            c: int = Field(1, description="How far.", ge=0),
        ):
            """Find things."""

    entry = Function(Finder()).entry()
    described = {name: it["description"] for name, it in entry["parameters"]["properties"].items()}
    assert (entry["description"], described) == (
        "Find things.",
        {"a": "How many.", "b": "Which.", "c": "How far."},
    )


def test_marking_a_tool_again_keeps_its_approval():
    marked = Function(segue.tool(name="other")(segue.tool(approval=True)(later)))
    assert (marked.name, marked.entry()["approval"]) == ("other", True)


def unseen(price: Decimal): ...
def shapeless(thing: Thing): ...
def total(first: int, *more: int): ...
def wrapper(*args, **kwargs): ...


class Shop:
    def refund(self, cents: int): ...


@pytest.mark.parametrize("tool", [unseen, shapeless, total, wrapper, Shop.refund])
def test_what_a_model_cannot_call_is_refused_by_name(tool):
    with pytest.raises(segue.BadInput, match=f"tool {tool.__name__}"):
        segue.Agent("a", tools=[tool])


REMOTE = """
import ray, segue

def heavy(n: int): ...

for tool in (ray.remote(heavy), segue.tool(repeatable=True)(ray.remote(heavy))):
    try:
        segue.Agent("a", tools=[tool])
    except segue.BadInput as error:
        print(error)
"""


def test_a_ray_function_is_refused_by_name():
    done = subprocess.run([sys.executable, "-c", REMOTE], capture_output=True, text=True, check=True)
    assert done.stdout.count("heavy cannot be a tool, since only Ray can call it") == 2
