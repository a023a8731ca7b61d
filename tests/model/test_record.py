import pytest

from eventstore.codec import pack
from eventstore.errors import Damaged, TooNew
from eventstore.records import ListingEntry
from orchestrator.model.errors import Remedy
from orchestrator.model.listing import Info
from orchestrator.model.record import Catalogue, Record


class Weighed(Record):
    grams: int


class Lifted(Record):
    pass


def kilos_named(fields):
    return {"kilos": fields["weight"]}


def in_grams(fields):
    return {"grams": fields["kilos"] * 1000}


KINDS = Catalogue(Weighed | Lifted, {"weighed": [kilos_named, in_grams]})


def test_each_earlier_version_goes_through_the_steps_after_it():
    assert KINDS.encode(Weighed(grams=2000)) == ("weighed", 3, pack({"grams": 2000}))
    for version, fields in enumerate(({"weight": 2}, {"kilos": 2}, {"grams": 2000}), 1):
        assert KINDS.decode("weighed", version, pack(fields)) == Weighed(grams=2000)


@pytest.mark.parametrize(
    "stored",
    [("measured", 1, {}), ("weighed", 4, {"grams": 1}), ("weighed", 3, {"grams": 1, "scale": "new"})],
)
def test_what_a_newer_release_stored_is_not_called_damage(stored):
    with pytest.raises(TooNew, match="Upgrade Segue"):
        KINDS.decode(*stored[:2], pack(stored[2]))


@pytest.mark.parametrize("stored", [(3, b"\xc1"), (3, pack({"grams": "heavy"})), (1, pack({})), (2, pack(5))])
def test_what_no_release_would_store_is_damage(stored):
    with pytest.raises(Damaged):
        KINDS.decode("weighed", *stored)


def test_a_listing_row_keeps_its_remedy_and_passes_over_what_is_newer():
    info = Info("a" * 12, status="failed", remedy=Remedy("compact", "a" * 12))
    assert Info.of(ListingEntry(info.session, False, None, info.row().body)) == info
    assert Info.of(ListingEntry("a", False, None, pack({"title": "T", "colour": "red"}))) == Info(
        "a", title="T"
    )
