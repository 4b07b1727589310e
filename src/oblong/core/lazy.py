"""An attribute that is computed when it is first read."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

Value = TypeVar("Value")

if TYPE_CHECKING:  # mypy matches a protocol's property with this one, and with no descriptor.
    from functools import cached_property as lazy
else:

    class lazy(Generic[Value]):
        """``functools.cached_property`` as it is from Python 3.12.

        Before that, all instances share one lock. Fits in several threads would take turns, and
        one that waited for the thread pool inside the lock could wait for ever.
        """

        def __init__(self, compute: Callable[[Any], Value]) -> None:
            self.compute, self.__doc__ = compute, compute.__doc__

        def __get__(self, instance: Any, owner: type | None = None) -> Value:
            if instance is None:
                return self
            value = vars(instance)[self.compute.__name__] = self.compute(instance)
            return value


__all__ = ["lazy"]
