"""Runs before a frozen program's script. If we started the program as a child, it serves instead.

A child needs the script's code, for the tasks in it, and only PyInstaller's launcher can unpack
that. So we wait until the launcher begins to run it, which is also after all other such hooks.
"""


def _litequeue() -> None:
    import os
    import sys
    from types import FrameType

    def at_each_call(frame: FrameType, event: str, value: object) -> None:
        is_hook = os.path.basename(frame.f_code.co_filename).startswith("pyi_rth")
        if frame.f_back is None and frame.f_code.co_name == "<module>" and not is_hook:
            sys.settrace(None)
            from litequeue.worker.child.process import enter_frozen

            sys.call_tracing(enter_frozen, (frame.f_code,))
            sys.exit()

    sys._litequeue_child_flag = flag = "--litequeue-child"  # type: ignore[attr-defined]
    if sys.argv[1:] == [flag]:
        sys.settrace(at_each_call)


_litequeue()
del _litequeue
