"""Which functions can be tasks, what they are called, and when two are one definition."""

import inspect
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from litequeue.model import checks
from litequeue.model.codec.signature import quote, signature_of, source_of
from litequeue.model.errors import InvalidType, InvalidValue
from litequeue.model.jobs.origin import SCRIPT


def check(function: object, injected: Collection[str]) -> Callable[..., Any]:
    """Raises unless a job could call `function`, with `injected` left to its decorators."""
    if isinstance(function, classmethod):
        raise _unbound(function.__func__, "cls")
    if not callable(function):
        raise checks.wrong_type("A task", "a function, with its options as keywords", function)
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InvalidType(
            f"{function!r} is a generator, whose body a call would not run. Make the "
            "task a function that loops over it."
        )
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    if owner and not owner.endswith("<locals>") and not inspect.ismethod(function):
        first = next(iter(signature_of(function).parameters.values()), None)
        # With a hint, the instance can be stored like any other argument.
        if (
            first
            and first.annotation is first.empty
            and first.name in {"self", "cls"} - {*injected}
        ):
            raise _unbound(function, first.name)
    for name in injected:
        if name not in (parameters := signature_of(function).parameters):
            raise InvalidValue(
                f"injected names {name!r}, which is no parameter of {function!r}. "
                f"It has {quote(parameters) or 'none'}."
            )
    return function


def _unbound(method: Any, first: str) -> InvalidType:
    return InvalidType(
        f"{method.__qualname__} is a method, and a job has no `{first}` to call it with. Make it a "
        "function or a static method, or bind it first, after the class: "
        f"lq.task({'instance' if first == 'self' else 'TheClass'}.{method.__name__})."
    )


def module_of(function: Callable[..., Any]) -> str | None:
    """The module that defined a function, whatever has wrapped it since."""
    return getattr(source_of(function), "__module__", None)


def is_in_script(function: Callable[..., Any]) -> bool:
    return module_of(function) in SCRIPT


def is_loaded_twice(one: Callable[..., Any], other: Callable[..., Any]) -> bool:
    """Whether these are one definition, in a file that has been loaded under two names."""
    modules = [module_of(each) or "" for each in (one, other)]
    files = [getattr(sys.modules.get(name), "__file__", None) for name in modules]
    names = {getattr(source_of(each), "__qualname__", None) for each in (one, other)}
    if modules[0] == modules[1] or len(names) > 1 or not (files[0] and files[1]):
        return False
    return Path(files[0]).resolve() == Path(files[1]).resolve()


def default_name(function: Callable[..., Any]) -> str:
    name = getattr(function, "__name__", "<lambda>")
    if name == "<lambda>":
        raise InvalidValue(f"{function!r} has no name to store its jobs under. Give it name=.")
    module = function.__module__
    return f"{imported_name(module) if module in SCRIPT else module}.{name}"


def imported_name(main: str) -> str:
    """The name that the running script has when it is imported instead."""
    module = sys.modules[main]
    if spec := getattr(module, "__spec__", None):
        return str(spec.name)
    if (file := getattr(module, "__file__", None)) is None:
        return main
    path = Path(file).absolute()
    parts = [path.stem]
    for folder in path.parents:
        if not (folder / "__init__.py").exists():
            break
        parts.insert(0, folder.name)
    return ".".join(parts)
