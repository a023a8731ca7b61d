from tests.core.conftest import world

__all__ = ["world"]
