"""The `map` toolset runs one prompt over every line of a file, as a batch that the session owns."""

import asyncio
import json
from pathlib import Path

from orchestrator.config.text_files import checked_text
from orchestrator.config.values import Fields, Section, Source
from orchestrator.model.team import Toolset
from orchestrator.model.text import one_line, usd, utf8
from orchestrator.model.tools import Arguments, Kit, MapJob, MapResults, Output, Site
from orchestrator.tools import files, saving
from orchestrator.tools.paths import Reach
from orchestrator.tools.tool import ToolError, ToolList, fields, string

CONCURRENCY = 32
MAX_ITEMS = 100_000
MAX_BYTES = 64 * 2**20
"""For the file, and for all the prompts together."""
PLACEHOLDER = "{item}"
_FAILURES_SHOWN = 5

_ABOUT = (
    "Run a sub-agent once for each line of a file, in parallel, and write the results to a file. Use it for "
    "more items than fit your context. Finished items are reused by a later call in this session with the "
    "same agent, prompt and schema, and failed ones are tried again."
)
_PARAMETERS = fields(
    ["output_schema"],
    agent=string("One of your sub-agents"),
    prompt=string(f"The task for one item. {PLACEHOLDER} stands for the line"),
    items_file=string("A file with one item on each line"),
    results_file=string("Gets a line of JSON for each item, in order, with `item`, and `output` or `error`"),
    output_schema={"type": "object", "description": "A JSON Schema of type object that each output must fit"},
)


def read(keys: Section, source: Source) -> Fields:
    concurrency = keys["concurrency"].integer(1)
    return {"options_json": json.dumps({"concurrency": concurrency})} if concurrency else {}


def kit(toolset: Toolset, site: Site) -> Kit:
    tools, reach = ToolList(confined=True, repeatable=True), Reach(site.place, site.toolsets)
    concurrency = json.loads(toolset.options_json).get("concurrency", CONCURRENCY)

    def targets(arguments: Arguments) -> list[Path]:
        return [reach.resolve(arguments["results_file"], writing=True)]

    def map_job(arguments: Arguments) -> MapJob:
        source, [target], prompt = (
            reach.resolve(arguments["items_file"]),
            targets(arguments),
            arguments["prompt"],
        )
        if not site.readable(str(source)):
            raise ToolError(f"The permission rules do not let you read {source} unasked.")
        if source == target or target.is_dir():
            raise ToolError("results_file must be a file, and another one than items_file.")
        if PLACEHOLDER not in prompt:
            raise ToolError(f"The prompt must contain {PLACEHOLDER}.")
        lines = checked_text(files.load(source, MAX_BYTES), source, MAX_BYTES).split("\n")
        items = [*filter(None, map(str.strip, lines))]
        if items[:1] == ["["] or (source.suffix.lower() == ".json" and "".join(items[:1]).startswith("[")):
            raise ToolError(f"{source} is a JSON array. Write a file with one item on each line.")
        if not 0 < len(items) <= MAX_ITEMS:
            raise ToolError(f"{source} has {len(items):,} items. A map takes from 1 to {MAX_ITEMS:,}.")
        if len(prompt) * len(items) + prompt.count(PLACEHOLDER) * sum(map(len, items)) > MAX_BYTES:
            raise ToolError(f"The prompts would come to more than {MAX_BYTES:,} characters. Split the items.")
        return MapJob(arguments["agent"], prompt, items, _schema(arguments.get("output_schema")), concurrency)

    @tools.add(_ABOUT, _PARAMETERS, targets=targets, map_job=map_job)
    async def map_agents(arguments: Arguments) -> Output:
        if not (results := site.place.map_results and await site.place.map_results()):
            await asyncio.to_thread(map_job, arguments)
            raise ToolError("The items changed as the map began. Call it again.")
        [target] = targets(arguments)
        data = utf8("".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in results.rows))
        await asyncio.to_thread(saving.save, target, data)
        return _summary(results, arguments["results_file"])

    return Kit(tuple(tools))


def _schema(given: dict[str, object] | None) -> str:
    if not given:
        return ""
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(given)
    except SchemaError as error:
        raise ToolError(f"output_schema is not a JSON Schema: {error.message}") from None
    if given.get("type") != "object":
        raise ToolError("output_schema must have `type: object`.")
    return json.dumps(given)


def _summary(results: MapResults, path: str) -> Output:
    failed = [(line, row) for line, row in enumerate(results.rows, 1) if "error" in row]
    count, lines = len(results.rows), []
    lines.append(
        f"{count:,} items: {count - len(failed):,} done ({results.reused:,} reused), {len(failed):,} failed. "
        f"Cost{', with what the reused ones cost before' * bool(results.reused)}: {usd(results.cost)}. "
        f"The results are in {path}."
    )
    if changed := sum("worktree" in row for row in results.rows):
        lines.append(
            f"{changed:,} changed files in a worktree of their own, and not yet in yours. Give a result's "
            "`worktree` to `merge_work` as the name, or ask the user to merge them all with `segue land`."
        )
    lines += (
        f"Line {line} failed: {one_line(str(row['error']), 200)}" for line, row in failed[:_FAILURES_SHOWN]
    )
    return Output("\n".join(lines), error=len(failed) == count)
