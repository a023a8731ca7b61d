import pytest

from tests.context.session import Session


@pytest.fixture(params=[Session.summarise, Session.extract], ids=["model", "extractive"])
def compact(request):
    return request.param
