from orchestrator.config.text_files import MAX_TEXT_BYTES
from tests.tools.bench import call


def test_a_file_of_items_may_be_larger_than_other_text_files(bench, cwd):
    items = [f"{number:0100}" for number in range(MAX_TEXT_BYTES // 50)]
    (cwd / "items.txt").write_bytes("\r".join(items).encode())
    asked = call("map_agents", agent="worker", prompt="{item}", items_file="items.txt", results_file="out")
    job = bench("map").box.map_job(asked)
    assert job and job.items == items
