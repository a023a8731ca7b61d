"""This module gives a result's `output` its static type."""

from typing import TYPE_CHECKING, Any, Generic, Never, overload

from typing_extensions import TypeVar

Output = TypeVar("Output", default=Any, covariant=True)
_Known = TypeVar("_Known")


class HasOutput(Generic[Output]):
    """The base of a result, whose parameter is the agent's output type."""


if TYPE_CHECKING:

    class OutputField:
        """Reads as `Output | None`. An unknown output reads as `Any`, which needs no check for None."""

        @overload
        def __get__(self, result: HasOutput[Never], owner: object, /) -> Any: ...
        @overload
        def __get__(self, result: HasOutput[_Known], owner: object, /) -> _Known | None: ...
        def __get__(self, result: object, owner: object, /) -> Any: ...
        def __set__(self, result: object, value: object, /) -> None: ...

else:
    OutputField = Any

NO_OUTPUT: Any = None
