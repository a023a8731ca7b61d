import json

from orchestrator.model.text import utf8, without_surrogates


def test_a_lone_surrogate_is_replaced_and_a_pair_is_kept():
    text = json.loads(r'"a\ud83d \ud83d\ude00 \udce9"')
    assert without_surrogates(text) == "a? 😀 ?"
    assert utf8(text) == "a? 😀 ?".encode()
