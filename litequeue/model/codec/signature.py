"""A task's function: its typed parameters, whether it can be a task, and what it is called."""

import functools
import inspect
import sys
import typing
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable, Sequence
from inspect import Parameter
from pathlib import Path
from types import GenericAlias
from typing import Any, get_args, get_origin

from msgspec import UNSET, defstruct
from msgspec.json import Decoder
from msgspec.structs import astuple

from litequeue.model import checks
from litequeue.model.codec import hints, hooks
from litequeue.model.codec.hooks import MakeHandle
from litequeue.model.codec.typed_json import Misfit, TypedJson
from litequeue.model.errors import InvalidType, InvalidValue
from litequeue.model.origin import SCRIPT
from litequeue.model.text import excerpt

_INJECTED = " (if a decorator supplies a parameter, name it in `@lq.task(injected=[...])`)"


class Signature:
    """Maps a call to values by parameter name and back. `inspect`'s own is too slow.

    It leaves out the `injected` parameters, which a decorator supplies.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        injected: Collection[str] = (),
        make_handle: MakeHandle | None = None,
    ) -> None:
        signature = signature_of(function)
        self._injected = injected
        #: Whether other code gets the call before the function does, and can see how it was made.
        self.is_wrapped = not is_bare(function)
        every = [p for p in signature.parameters.values() if p.name not in injected]
        single = [p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self.positional = tuple(p.name for p in single if p.kind is not p.KEYWORD_ONLY)
        self.keywords = frozenset(p.name for p in single if p.kind is not p.POSITIONAL_ONLY)
        self.required = tuple(p.name for p in single if p.default is p.empty)
        self.defaults = {p.name: p.default for p in single if p.default is not p.empty}
        self.var_positional = next((p.name for p in every if p.kind is p.VAR_POSITIONAL), None)
        self.var_keyword = next((p.name for p in every if p.kind is p.VAR_KEYWORD), None)
        self._positional_only = [name for name in self.positional if name not in self.keywords]

        source = source_of(function)
        scope = _scope_of(source)
        self.types = {
            p.name: TypedJson(
                functools.partial(parameter_hint, source, p), scope, p.default is None, make_handle
            )
            for p in every
        }
        self.result = TypedJson(
            lambda: _result_hint(source, signature.return_annotation),
            scope,
            make_handle=make_handle,
            notes_kinds=True,
        )

    @functools.cached_property
    def plain_call(self) -> Callable[[str], tuple[Any, ...]] | None:
        """Decodes the usual call in one go: plain values for the first few positional parameters.

        It raises `ValueError` at any other, which must be decoded one argument at a time. That
        would cost a worker an eighth more for each job that does little.
        """
        try:
            hinted = [self.types[name].plain_hint() for name in self.positional]
        except Misfit:
            return None
        if None in hinted or not set(self.required) <= set(self.positional):
            return None
        names = {f"value{n}": name for n, name in enumerate(self.positional)}
        fields: list[Any] = [
            (field, hint, UNSET) if name in self.defaults else (field, hint)
            for (field, name), hint in zip(names.items(), hinted, strict=True)
        ]
        record = defstruct("Call", fields, rename=names, forbid_unknown_fields=True, gc=False)
        decode, required = Decoder(record, dec_hook=hooks.rebuild).decode, len(self.required)

        def decode_call(text: str) -> tuple[Any, ...]:
            args = astuple(decode(text))
            while args and args[-1] is UNSET:
                args = args[:-1]
            if len(args) > required and UNSET in args:
                raise ValueError("A default comes before an argument.")
            return args

        return decode_call

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        positional = self.positional
        named = {}
        for index, value in enumerate(args):
            if index < len(positional):
                named[positional[index]] = value
            elif self.var_positional:
                named[self.var_positional] = tuple(args[index:])
                break
            else:
                raise Misfit(
                    f"got {len(args)} by position, but it takes {quote(positional) or 'none'}"
                )
        for name, value in kwargs.items():
            if name in self.keywords:
                if name in named:
                    raise Misfit(f"{name!r} was given twice{_INJECTED if self.is_wrapped else ''}")
                named[name] = value
            elif name in self._injected:
                raise Misfit(f"{name!r} is injected, so its decorator supplies it")
            elif self.var_keyword:
                named.setdefault(self.var_keyword, {})[name] = value
            elif name in positional:
                raise Misfit(f"{name!r} can only be given by position")
            else:
                raise Misfit(
                    f"it has no parameter {quote([name])} (options of a job go to `using`)"
                    f"{checks.instead_of_option(name)}"
                )
        for name in self.required:
            if name not in named:
                missing = quote(n for n in self.required if n not in named)
                raise Misfit(f"missing {missing}{_INJECTED if self.is_wrapped else ''}")
        return named

    def unbind(self, named: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The call with as much as possible by position. It uses `named` up."""
        args = []
        for name in self.positional:
            if name in named:
                args.append(named.pop(name))
            elif self.var_positional in named or not named.keys().isdisjoint(self._positional_only):
                args.append(self.defaults[name])  # A parameter added since the job was stored.
            else:
                break
        if self.var_positional:
            args += named.pop(self.var_positional, ())
        if self.var_keyword:
            named.update(named.pop(self.var_keyword, ()))
        return tuple(args), named

    def with_keywords(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], keywords: Sequence[str]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """A call from `unbind`, with `keywords` passed as such, if the signature still allows."""
        names = self.positional[: len(args)]
        moved = [name for name in names if name in keywords and name in self.keywords]
        if moved and (len(args) > len(names) or tuple(moved) != names[-len(moved) :]):
            return args, kwargs
        kept = len(args) - len(moved)
        given = dict(zip(moved, args[kept:], strict=True)) | kwargs
        return args[:kept], {name: given[name] for name in keywords if name in given} | given


def quote(names: Iterable[str]) -> str:
    return ", ".join(excerpt(repr(name), 80) for name in names)


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    try:
        if sys.version_info >= (3, 14):
            from annotationlib import Format

            return inspect.signature(function, annotation_format=Format.FORWARDREF)
        return inspect.signature(function)
    except ValueError:  # Many builtins have none.
        return inspect.signature(lambda *args, **kwargs: None)


def source_of(function: Any) -> Any:
    """The function or class in which the hints of a callable were written."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return source_of(function.func)
    if inspect.isroutine(function) or inspect.isclass(function):
        return function
    return inspect.unwrap(type(function).__call__)


def is_bare(function: Any) -> bool:
    function = getattr(function, "__func__", function)
    disguised = hasattr(function, "__wrapped__") or hasattr(function, "__signature__")
    return inspect.isfunction(function) and not disguised


def _scope_of(source: Any) -> dict[str, Any]:
    return getattr(source.__init__ if inspect.isclass(source) else source, "__globals__", {})


def _resolve(source: Any, annotation: Any) -> Any:
    if annotation is Parameter.empty:
        return Any
    variables = {each.__name__: each for each in getattr(source, "__type_params__", ())}
    return hints.evaluate(annotation, _scope_of(source), variables)


def parameter_hint(source: Any, parameter: Parameter) -> Any:
    hint = _resolve(source, parameter.annotation)
    if isinstance(hint, typing.ParamSpecArgs | typing.ParamSpecKwargs):
        hint = Any
    if get_origin(hint) is typing.Unpack:
        return get_args(hint)[0]
    if parameter.kind is Parameter.VAR_POSITIONAL:
        return GenericAlias(tuple, (hint, ...))
    if parameter.kind is Parameter.VAR_KEYWORD:
        return GenericAlias(dict, (str, hint))
    return hint


def _result_hint(source: Any, annotation: Any) -> Any:
    if inspect.isclass(source):
        return source
    hint = _resolve(source, annotation)
    if hint is typing.Self and inspect.ismethod(source):
        owner = source.__self__
        return owner if inspect.isclass(owner) else type(owner)
    if get_origin(hint) in (Awaitable, Coroutine):
        return (get_args(hint) or (Any,))[-1]
    return hint


def check_function(function: object, injected: Collection[str]) -> Callable[..., Any]:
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
