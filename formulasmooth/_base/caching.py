"""The package's ways to compute a value once, when it is first used."""

from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar, overload

T = TypeVar("T")


class cached(Generic[T]):
    """A property that is computed at its first use. It works on frozen dataclasses too.

    ``functools.cached_property`` in Python 3.11 holds one lock for all instances, which would make threads
    that work on different fits or partitions wait for one another.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> T: ...
    def __get__(self, instance: Any, owner: type) -> Any:
        if instance is None:
            return self
        stored, name = instance.__dict__, self.compute.__name__
        if name not in stored:  # under a second name, the property is called although its value is stored
            stored[name] = self.compute(instance)
        return stored[name]


class Deferred(Generic[T]):
    """A value that several objects share, and that is made when one of them first asks for it."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make

    @classmethod
    def of(cls, value: T) -> "Deferred[T]":
        """A value that is at hand already."""
        return cls(lambda: value)

    @cached
    def value(self) -> T:
        return self._make()
