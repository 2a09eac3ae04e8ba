"""`differentiable`: gives a function methods for its derivatives, and options for them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any, Generic, ParamSpec, Protocol, Self, TypeVar, overload

from adcompiler.api import gradient, inspection, pullback
from adcompiler.api.conventions import Argnums, checked_argnums, undecorated
from adcompiler.driver.description import Source
from adcompiler.driver.options import resolve_options
from adcompiler.runtime.pickling import PicklableWrapper
from adcompiler.runtime.registry import Wrapper

P = ParamSpec("P")
Rest = ParamSpec("Rest")
R = TypeVar("R", covariant=True)


class _Method(Protocol[P, R]):
    def __call__(_, /, self: Any, *args: P.args, **kwargs: P.kwargs) -> R: ...


class _ClassMethod(Protocol[P, R]):
    def __call__(_, /, cls: Any, *args: P.args, **kwargs: P.kwargs) -> R: ...


class Differentiable(Wrapper, PicklableWrapper, Generic[P, R]):
    """A function with the methods `grad`, `value_and_grad`, `pullback` and `source`."""

    __name__: str
    __qualname__: str

    def __init__(
        self,
        f: Any,
        argnums: Argnums,
        backend: str | None,
        mutation: str | None,
        memory: float | None = None,  # a stored pickle may not have it
    ) -> None:
        if isinstance(f, Wrapper):
            backend, mutation = backend or f.backend, mutation or f.mutation
            memory = memory or f.memory
        functools.update_wrapper(self, undecorated(f))
        self.argnums, self.backend, self.mutation = checked_argnums(argnums), backend, mutation
        self.memory = memory
        self._after_self = self.argnums

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.__wrapped__(*args, **kwargs)

    def grad(self, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        """The gradient at these arguments."""
        return gradient.grad(self, self.argnums)(*args, **kwargs)

    def value_and_grad(self, /, *args: P.args, **kwargs: P.kwargs) -> tuple[R, Any]:
        """The value and the gradient at these arguments."""
        return gradient.value_and_grad(self, self.argnums)(*args, **kwargs)

    def pullback(self, /, *args: P.args, **kwargs: P.kwargs) -> tuple[R, Callable[..., Any]]:
        """`(y, back)` at these arguments."""
        return pullback.pullback(self, *args, argnums=self.argnums, kwargs=kwargs)

    def source(self, /, *args: P.args, **kwargs: P.kwargs) -> Source:
        """The code that is generated for such arguments."""
        return inspection.source(self, *args, argnums=self.argnums, kwargs=kwargs)

    def __set_name__(self, owner: type, name: str) -> None:
        # So `Model.loss.grad(model, x)` is `model.loss.grad(x)`. A function that is defined
        # elsewhere, and only assigned in the class, is still called under its own name too.
        if getattr(self, "__qualname__", "").rpartition(".")[0] == owner.__qualname__:
            given = self._after_self
            shifted = [n + (n >= 0) for n in (given if isinstance(given, tuple) else [given])]
            self.argnums = tuple(shifted) if isinstance(given, tuple) else shifted[0]

    # A type checker calls this for class and static methods too, so the first parameter decides.
    @overload
    def __get__(
        self: _ClassMethod[Rest, R], instance: object, owner: type | None = None
    ) -> Differentiable[Rest, R]: ...
    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: _Method[Rest, R], instance: object, owner: type | None = None
    ) -> Differentiable[Rest, R]: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Differentiable[..., R]: ...
    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        method = MethodType(self.__wrapped__, instance)
        return Differentiable(method, self._after_self, self.backend, self.mutation, self.memory)

    def _settings(self) -> tuple[Any, ...]:
        return self.argnums, self.backend, self.mutation, self.memory

    def __repr__(self) -> str:
        return f"<differentiable {self.__wrapped__!r}>"


@overload
def differentiable(
    f: Callable[P, R],
    /,
    *,
    argnums: Argnums = 0,
    backend: str | None = None,
    mutation: str | None = None,
    memory: float | None = None,
) -> Differentiable[P, R]: ...
@overload
def differentiable(
    *,
    argnums: Argnums = 0,
    backend: str | None = None,
    mutation: str | None = None,
    memory: float | None = None,
) -> Callable[[Callable[P, R]], Differentiable[P, R]]: ...
def differentiable(
    f: Callable[..., Any] | None = None,
    /,
    *,
    argnums: Argnums = 0,
    backend: str | None = None,
    mutation: str | None = None,
    memory: float | None = None,
) -> Any:
    """Give `f` the methods `grad`, `value_and_grad`, `pullback` and `source`.

    All four use `argnums`, which on a method counts from after `self`. Nothing is compiled until
    one of them is called, and the functions that `f` calls need no decorator.
    """
    resolve_options(backend or "auto", mutation, memory)
    argnums = checked_argnums(argnums)
    if f is None:
        return functools.partial(
            differentiable, argnums=argnums, backend=backend, mutation=mutation, memory=memory
        )
    if isinstance(f, (staticmethod, classmethod, property)):
        raise TypeError(f"put @differentiable below @{type(f).__name__}, next to the function")
    if not callable(f):
        raise TypeError(
            f"expected a function to decorate, not {type(f).__name__}. Give options by keyword,"
            " as in @differentiable(argnums=1)."
        )
    return Differentiable(f, argnums, backend, mutation, memory)
