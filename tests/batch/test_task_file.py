import csv
import io

import openpyxl
import pytest

from orchestrator.batch.events import Task
from orchestrator.cli.batch import patch_name
from orchestrator.config import task_file
from orchestrator.model.errors import BadInput

GOOD = '{"id": "a", "prompt": "One."}\n'
TASKS = [Task(id="7", prompt='Say "né",\nthen 終.', timeout=90), Task(id="b", prompt="Two.", check="true")]


def parse(name, text):
    return task_file.parse(name, text.encode() if isinstance(text, str) else text)


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff\r\n" + text.replace("\n", "\r\n") + "\r\n"])
def test_both_formats_give_the_same_tasks_however_they_were_saved(saved):
    lines = (
        '{"id": 7, "prompt": "Say \\"né\\",\\nthen 終.", "timeout": 90, "cwd": null}\n'
        '{"ID": "b", "prompt": "Two.", "check": "true"}\n'
    )
    table = 'Id, Prompt ,check,timeout,\n7,"Say ""né"",\nthen 終.",,1m30s,\n,,,,\nb,Two.,true\n'
    for name, text in (("t.jsonl", lines), ("T.CSV", table)):
        assert [line.task for line in parse(name, saved(text))] == TASKS


@pytest.mark.parametrize("separator", ";\t")
def test_a_table_is_split_as_its_header_is(separator):
    table = "\t\nid|prompt|check\na|One, two.|\nb|Three.|true\n".replace("|", separator)
    expected = [Task(id="a", prompt="One, two."), Task(id="b", prompt="Three.", check="true")]
    assert [line.task for line in parse("t.csv", table)] == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{", "not JSON"),
        ("[]", "not an object"),
        ("[" * 100_000, "nested too deeply"),
        ('{"id": "a", "prompt": "Again."}', "already on line 1"),
        ('{"id": "b"}', "`prompt` is missing"),
        ('{"id": true, "prompt": "x"}', "`id` must be"),
        ('{"id": "b\\u001b", "prompt": "x"}', "control character"),
        ('{"id": "b", "prompt": "x", "prompt": "y"}', "given twice"),
        ('{"id": "b", "prompt": "x", "chek": "y"}', "`chek` is not one of"),
        ('{"id": "b", "prompt": "x", "timeout": -1}', "above 0"),
        ('{"id": "b", "prompt": "x", "timeout": 1e999}', "above 0"),
        ('{"id": "b", "prompt": "x", "cwd": "a\\u0000"}', "NUL"),
        ('{"id": "' + "b" * 201 + '", "prompt": "x"}', "over 200"),
    ],
    ids=lambda value: value[:20],
)
def test_a_faulty_line_is_named_with_its_cause(line, cause):
    with pytest.raises(BadInput, match=f"t.jsonl, line 3: .*{cause}"):
        parse("t.jsonl", f"{GOOD}\n{line}\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id prompt\na One.\n", "line 1: the header must name"),
        ('id,prompt\na,"One\nmore."\nb,Two, three.\n', "line 4: .*more values"),
        ('id,prompt\na,"One.\nb,Two.\n', "line 2: .*Close each quote"),
        ('id,prompt\na,"Do one.\nb,Do two.\n\nc,Cut it to 5"\n', "line 2: .*`b,Do two.`.*another task"),
        ('prompt;id\n"Do one;a\nCut it to 5";b\n', "line 2: .*another task"),
        ('id, prompt\r\na, "Do one.\r\nb, Do two."\r\n', "line 2: .*another task"),
        ('id,prompt\na,"one.py\nb,two.py"\n', "line 2: .*another task"),
        ('id,prompt\nTask 1,"Do one.\nTask 2,Do two."\n', "line 2: .*another task"),
        ("id,prompt\n", "no tasks"),
        ("id,prompt\na,café\n".encode("cp1252"), "not valid UTF-8 .byte 0xE9 in line 2"),
    ],
)
def test_a_faulty_table_is_named_with_its_cause(text, message):
    with pytest.raises(BadInput, match=message):
        parse("t.csv", text)


@pytest.mark.parametrize(
    "prompt",
    ["Sort:\nname,city\nbob,New York", "Fix it.\nHowever, keep the tests.", "Do one.\n b,Do two."],
)
def test_a_prompt_of_several_lines_is_one_task(prompt):
    assert [line.task.prompt for line in parse("t.csv", f'id,prompt\na,"{prompt}"\n')] == [prompt]


def test_files_past_the_limits_are_refused(monkeypatch):
    monkeypatch.setattr(task_file, "MAX_TASKS", 2)
    assert len(parse("t.csv", "id,prompt\na,x\nb,x\n")) == 2
    with pytest.raises(BadInput, match="over 2 tasks"):
        parse("t.csv", "id,prompt\na,x\nb,x\nc,x\n")
    with pytest.raises(BadInput, match="over 64 MB"):
        parse("t.csv", b" " * (task_file.MAX_BYTES + 1))


def test_an_id_is_never_trusted_as_a_file_name():
    ids = [
        "fix-1",
        "Fix-1",
        "../fix-1",
        "/fix-1",
        "..",
        "-rf",
        "a/b",
        "a_b",
        "終",
        "始",
        "x" * 200,
        "x" * 199,
    ]
    names = [patch_name(each) for each in ids]
    assert names[0] == "fix-1.patch" and len({name.lower() for name in names}) == len(ids)
    assert not [name for name in names if "/" in name or name[0] in ".-" or len(name) > 255]


CLEAN = [("a", "Fix it, then test", 1200), ("7", "Añadir", None)]
TABLE = [
    ["Sprint 4"],
    [],
    ["ID", "Prompt", "Notes", "Timeout"],
    ["a", "Fix it, then test", "soon", "20 min"],
    [7, "Añadir"],
]


def delimited(separator, start=""):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(TABLE)
    return start + text.getvalue()


def workbook():
    book, data = openpyxl.Workbook(), io.BytesIO()
    for row in TABLE:
        book.active.append(row)
    book.save(data)
    return data.getvalue()


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("t.csv", delimited(",").encode("utf-8-sig")),
        ("t.CSV", delimited(";", "sep=;\r\n").encode()),
        ("t.tsv", delimited("\t").encode()),
        ("t.txt", delimited("\t").encode("utf-16")),
        ("t.xlsx", workbook()),
        (
            "t.json",
            b'[\n{"id": "a", "prompt": "Fix it, then test", "timeout": "0:20:00"} ,'
            b'\n{"id": 7, "prompt": "A\\u00f1adir"}\n]',
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_list_as_a_spreadsheet_saves_it_gives_the_same_tasks(name, data):
    assert [(task.id, task.prompt, task.timeout) for _, task in task_file.parse(name, data)] == CLEAN


@pytest.mark.parametrize(
    "column", ["chek", "Checks", "check command", "time out", "timeout (s)", "cdw", "command"]
)
def test_a_column_that_may_be_a_misspelt_key_is_refused(column):
    with pytest.raises(BadInput, match=r"line 1: .* is not one of"):
        task_file.parse("t.csv", f"id,prompt,{column}\na,Go,x".encode())


@pytest.mark.parametrize(
    "text",
    [
        "id,prompt,check\na,Fix it, then test",
        "id,prompt,check\na,Fix it, rm old files",
        "id, prompt, check\na, Fix it, make sure it builds",
        "id;prompt;check\na;Fix it;then test",
        "id,prompt,notes\na,Fix it, then test",
        "id,prompt,notes\na,Refund 1,500 dollars",
    ],
)
def test_a_prompt_that_runs_into_the_next_column_is_refused_by_line(text):
    with pytest.raises(BadInput, match=r"line 2: .* rest of the prompt"):
        task_file.parse("t.csv", text.encode())


@pytest.mark.parametrize(
    "row", ["a,Fix it,make test", "a, Fix it, make test", 'a,"Fix it", make test', 'a,Fix it,"make test"']
)
def test_a_row_that_leaves_no_doubt_is_taken(row):
    assert task_file.parse("t.csv", f"id,prompt,check\n{row}".encode())[0].task.check == "make test"


def test_tasks_from_a_program_are_checked_like_those_of_a_file(tmp_path):
    rows = [{"ID": 7, "prompt": " Go ", "timeout": 1.5, "cwd": tmp_path, "check": None}]
    expected = Task(id="7", prompt="Go", timeout=1.5, cwd=str(tmp_path))
    assert task_file.from_mappings("tasks", rows) == [(1, expected)]
    with pytest.raises(
        BadInput, match=r"(?s)line 2: the id `7`.*line 3: `prompt` must be.*line 4: this is not"
    ):
        task_file.from_mappings("tasks", [*rows, *rows, {"id": "b", "prompt": ["Go"]}, "Go"])
