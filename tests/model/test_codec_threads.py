"""Jobs start together, so several threads may be the first to decode a type."""

import subprocess
import sys

# In a process of its own, because the fault is a crash of the interpreter.
PROGRAM = """
import dataclasses, sys, threading, msgspec

sys.setswitchinterval(1e-6)

def new_type():
    inner = dataclasses.make_dataclass("Inner", [("a", int), ("b", str | None)])
    return dataclasses.make_dataclass("Outer", [("one", inner), ("many", list[inner])])

types, together, decoded = [new_type() for _ in range(300)], threading.Barrier(4), []

def decode_each():
    for each in types:
        together.wait()
        decoded.append(msgspec.json.decode('{"one": {"a": 1, "b": null}, "many": []}', type=each))

threads = [threading.Thread(target=decode_each) for _ in range(4)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
print(sum(each.one.a for each in decoded))
"""


def test_the_installed_msgspec_lets_threads_decode_a_new_type_at_once():
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True) == "1200\n"
