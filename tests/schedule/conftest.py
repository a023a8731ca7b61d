from tests.runtime.conftest import world  # noqa: F401
