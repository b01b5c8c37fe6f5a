"""Says where a function was defined, so that a child process can find it, and in which edit."""

import hashlib
import inspect
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from types import CodeType, FrameType, FunctionType
from typing import Any

from litequeue.model.errors import InvalidValue

#: What a script's module is called: when it runs, and when a child process imports it.
SCRIPT = ("__main__", "__mp_main__")

_MOST_DIGESTS = 1000
_digests: dict[tuple[int, int], tuple[str, object, CodeType]] = {}


@dataclass(frozen=True, slots=True)
class Origin:
    module: str
    qualname: str
    #: The module whose code handed it to litequeue.
    declared_in: str

    @classmethod
    def of(cls, function: object) -> "Origin":
        """Call it from litequeue's code, while the application's call is on the stack."""
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith("litequeue."):
            frame = frame.f_back
        named: Any = function if hasattr(function, "__qualname__") else type(function)
        modules = getattr(named, "__module__", None) or "", frame.f_globals.get("__name__", "")
        module, declared_in = (SCRIPT[0] if each in SCRIPT else each for each in modules)
        return cls(module, named.__qualname__, declared_in)

    def __str__(self) -> str:
        return f"{self.module}.{self.qualname}"

    def look_up(self) -> Any:
        return look_up(self.module, self.qualname)

    def check_importable(self, function: object) -> None:
        module = sys.modules.get(self.module)
        if "<" in self.qualname or not hasattr(function, "__qualname__"):
            cause = "it has no name at the top level of a module"
        elif module is None or (self.module in SCRIPT and script() is None):
            cause = "it was not defined in a file"
        else:
            return
        raise InvalidValue(
            f"{self} cannot have process=True: a child process finds a task by importing it, and "
            f"{cause}. Define it with `def` at the top level of a module or script."
        )


@dataclass(frozen=True, slots=True, eq=False)
class TopLevelDef:
    """One execution of a `def` that is outside any function."""

    function: FunctionType
    #: The code of the module or the cell that was running, if it still was at the declaration.
    run_by: CodeType | None

    @classmethod
    def of(cls, function: object) -> "TopLevelDef | None":
        """Call it while the application's declaration is on the stack."""
        function = getattr(function, "__func__", function)
        if not isinstance(function, FunctionType) or "<" in function.__code__.co_qualname:
            return None
        frame: FrameType | None = sys._getframe(1)
        while frame and not (
            frame.f_code.co_name == "<module>" and frame.f_globals is function.__globals__
        ):
            frame = frame.f_back
        return cls(function, frame.f_code if frame else None)

    def repeats(self, other: "TopLevelDef") -> bool:
        """Whether both are one `def`, run twice. Two in one run of a module are a clash."""
        ours, theirs = self.function, other.function
        names = {(each.__module__, each.__code__.co_qualname) for each in (ours, theirs)}
        one_run = self.run_by is not None and self.run_by is other.run_by
        if ours.__globals__ is theirs.__globals__:  # Each cell of a notebook has its own file name.
            clash = one_run
        else:  # A loader of plugins may give one module name to several files.
            files = {os.path.realpath(each.__code__.co_filename) for each in (ours, theirs)}
            clash = len(files) > 1
        return len(names) == 1 and ours is not theirs and not clash


def look_up(module: str, qualname: str) -> Any:
    """What goes by this name now, if its module is loaded. Else None."""
    found = sys.modules.get(module)
    for part in qualname.split("."):
        found = getattr(found, part, None)
    return found


def script() -> tuple[str | None, str] | None:
    """The running script's module name, if it was run with -m, and its file."""
    # While `multiprocessing` imports the script in a process of its own, it has the second name.
    for main in map(sys.modules.get, SCRIPT):
        file, spec = getattr(main, "__file__", None), getattr(main, "__spec__", None)
        if file is not None and not file.startswith("<"):
            return spec.name if spec and spec.name not in SCRIPT else None, file
    return None


def code_digest(handler: object, caller: FrameType) -> str:
    """Changes when the module of a handler is edited, or that of a function which it has called."""
    key = id(handler), id(caller.f_code)  # To hash the code itself would take longer.
    if (known := _digests.get(key)) is None:
        file = getattr(sys.modules.get(getattr(handler, "__module__", "")), "__file__", None)
        own_code = getattr(inspect.unwrap(handler), "__code__", None)  # type: ignore[arg-type]
        # The code as well as the files: a notebook has none, and they may be newer than it is.
        parts = (
            *map(_file_digest, (file, caller.f_code.co_filename)),
            *map(_instructions, (own_code, caller.f_code)),
        )
        if len(_digests) >= _MOST_DIGESTS:
            _digests.clear()
        digest = hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
        known = _digests[key] = digest, handler, caller.f_code  # So that their ids stay theirs.
    return known[0]


def _file_digest(path: str | None) -> str | None:
    """A frozen application has no source files, and its one file changes with any of them."""
    with suppress(OSError):
        if getattr(sys, "frozen", False):
            return str(os.stat(sys.executable).st_size)
        if path:
            with open(path, "rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def _instructions(code: object) -> object:
    """What is the same in each process that compiles one function."""
    if isinstance(code, CodeType):
        return code.co_code, code.co_names, [*map(_instructions, code.co_consts)]
    return sorted(map(repr, code)) if isinstance(code, frozenset) else code
