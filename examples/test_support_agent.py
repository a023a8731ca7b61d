"""A test of support_agent.py that needs no key, network or Ray: `pytest examples`."""

from pathlib import Path

import pytest
from support_agent import Verdict, support

import segue
from segue.testing import ScriptedModel, assert_rerun, call


def test_a_refund_waits_for_a_person(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    verdict = Verdict(refunded=True, note="The teapot came broken.")
    model = ScriptedModel([call("find_order", number=7), call("refund", number=7, cents=2400), verdict])
    with segue.Client(tmp_path / "state", in_process=True) as client:
        result = client.run(support(model), "Order 7 came broken")
        [request] = client.approvals(result.session)
        assert request.arguments == {"number": 7, "cents": 2400}
        assert not Path("refunds.db").exists()
        assert client.approve(request.id).output == verdict
        client.export(result.session, "refund.bundle")

    # Keep a real run's bundle beside your tests, and this fails when the agent's requests change.
    assert_rerun(support(model), "refund.bundle", live_tools=True)
