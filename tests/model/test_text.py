from litequeue.model.text import describe, printable, storable


def test_what_a_database_cannot_hold_is_escaped():
    assert storable("é\0\ud800\n", 100) == "é\\x00\\ud800\n"


def test_a_long_text_keeps_both_ends():
    assert storable("abcd", 4) == "abcd"
    assert storable("ab" + "x" * 1000 + "cd", 4) == "ab [... 1,000 characters cut ...] cd"


def test_control_characters_are_spelled_out_unless_kept():
    assert printable("é ok") == "é ok"
    assert printable("a\n\x1b[2J\u202e") == "a\\n\\x1b[2J\\u202e"
    assert printable("a\n\r", keep="\n") == "a\n\\r"


def test_an_error_is_described_with_its_cause():
    error = ValueError("outer")
    error.__cause__ = KeyError("inner")
    info = describe(error)
    assert (info.type, info.message) == ("ValueError", "outer")
    assert "KeyError: 'inner'" in info.traceback


def test_an_error_whose_own_methods_raise_is_still_described():
    class Hostile(Exception):
        def __str__(self):
            raise SystemExit

        @property
        def __cause__(self):
            raise SystemExit

    info = describe(Hostile())
    assert (info.type, info.message) == ("Hostile", "<the error's __str__ raised>")
