"""Says where a function was defined and declared, so that a child process can find it again."""

import sys
from dataclasses import dataclass
from typing import Any

from litequeue.model.errors import InvalidValue

#: What a script's module is called: when it runs, and when a child process imports it.
SCRIPT = ("__main__", "__mp_main__")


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
