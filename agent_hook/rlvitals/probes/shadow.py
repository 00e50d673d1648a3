"""Override methods on one object without leaving anything in it.

Hooks and instance attributes get copied and pickled along with their object. A shadow is a
subclass that the object is given for a while: its `__dict__` is untouched, and its copies and
pickles are of the original class.
"""

import contextlib
import copyreg
import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

Method = Callable[..., Any]

_set_class = vars(object)["__class__"].__set__


class Direct(NamedTuple):
    """For what is called at every step. `make` gets the class's function and returns ours."""

    make: Callable[[Method], Method]


class Shadow:
    """Each of `methods` is called with the method that it replaces, and then its arguments."""

    def __init__(self, target: object, **methods: Method | Direct) -> None:
        self._target: object = target
        self._names = list(methods)
        self._class = _subclass(target, methods)
        _set_class(target, self._class)

    def remove(self) -> None:
        """Shadows of one object may be removed in any order."""
        while self._names:
            delattr(self._class, self._names.pop())
        self._class._rlvitals_removed = True
        target, self._target = self._target, None
        while vars(type(target)).get("_rlvitals_removed"):
            _set_class(target, type(target).__base__)


class Visit:
    """A shadow that is there only during calls of the trainer's own.

    It is for a network's layers, which scripts pick out by `type(layer) is nn.Linear`.
    """

    def __init__(self, target: object, **methods: Method | Direct) -> None:
        self._target, self._methods = target, methods
        self._base: type | None = None
        self._class = type(target)

    def begin(self) -> None:
        if (base := type(self._target)) is not self._base:
            if self._base and base is self._class:  # a call that raised has left it there
                return
            self._base = self._class = base
            with contextlib.suppress(Exception):  # a class may refuse to be derived from
                self._class = _subclass(self._target, self._methods)
        _set_class(self._target, self._class)

    def end(self) -> None:
        if self._base and type(self._target) is self._class:
            _set_class(self._target, self._base)


def _subclass(target: object, methods: dict[str, Method | Direct]) -> Any:
    base: Any = type(target)
    original = target.__class__

    def reduce(instance: object, protocol: int) -> Any:
        make, arguments, *rest = base.__reduce_ex__(instance, protocol)
        arguments = tuple(original if a is type(instance) else a for a in arguments)
        return (make, arguments, *rest)

    def new(_: type, /, *args: Any, **kwargs: Any) -> Any:
        # `model.load(...)` is a class method, and must make an ordinary model. Without
        # arguments, the caller is one that copies, and will fill the object in itself.
        return original(*args, **kwargs) if args or kwargs else object.__new__(original)

    members = {
        **{name: _overriding(getattr(base, name), ours) for name, ours in methods.items()},
        "__module__": base.__module__,
        "__qualname__": base.__qualname__,
        "__doc__": base.__doc__,
        "__class__": property(lambda _: original, _set_class),
        "__reduce_ex__": reduce,
        "__new__": new,
        "_rlvitals_original": original,
        "_rlvitals_removed": False,
    }
    meta: Any = type(base)
    return _passing_metaclass(meta)(base.__name__, (base,), members)


def _unshadowed(cls: object) -> Any:
    return vars(cls).get("_rlvitals_original", cls) if isinstance(cls, type) else cls


@functools.cache
def _passing_metaclass(meta: Any) -> Any:
    """So that what `type(model)` gives compares, hashes and pickles as the original class."""

    def reduce(cls: type) -> Any:
        original = _unshadowed(cls)
        return cls.__qualname__ if original is cls else (operator.getitem, ([original], 0))

    members = {
        "__eq__": lambda cls, other: _unshadowed(cls) is _unshadowed(other),
        "__hash__": lambda cls: meta.__hash__(_unshadowed(cls)),
    }
    passing = type(meta.__name__, (meta,), members)
    copyreg.pickle(passing, reduce)
    return passing


def _indirect(old: Method, new: Method) -> Method:
    return lambda instance, /, *args, **kwargs: new(old.__get__(instance), *args, **kwargs)


def _overriding(old: Method, new: Method | Direct) -> Method:
    method = new.make(old) if isinstance(new, Direct) else _indirect(old, new)
    method.__name__, method.__doc__ = old.__name__, old.__doc__
    method.__wrapped__ = old  # type: ignore[attr-defined]  # for `inspect.signature`
    return method
