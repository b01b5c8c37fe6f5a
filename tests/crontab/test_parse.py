import random
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from litequeue.crontab.parse import MAX_BYTES, Crontab, Entry, parse_crontab, read_crontab
from litequeue.model.clock import HOUR, SECOND
from litequeue.model.errors import InvalidValue
from litequeue.model.schedules.cron import Cron
from litequeue.system import machine

SAMPLE = (
    '# Tâches\nGREETING = "héllo"\n\n  # 0 0 * * * off\n00 02 * JAN Mon echo café\n@daily b.sh\n'
)


def entries(*lines, **options):
    return parse_crontab("\n".join(lines), **options).entries


def warnings(*lines, **options):
    return parse_crontab("\n".join(lines), **options).warnings


def read(tmp_path, data):
    (tmp_path / "tab").write_bytes(data)
    return read_crontab(tmp_path / "tab", system=False, tz=None)


def test_an_entry_has_its_line_times_command_and_variables():
    assert parse_crontab(SAMPLE).entries[0] == Entry(
        line=5,
        name="echo-ee50b7fa",
        schedule="00 02 * JAN Mon",
        times="00 02 * JAN Mon",
        command="echo café",
        stdin=None,
        user=None,
        env={"GREETING": "héllo"},
        tz=None,
    )


@pytest.mark.parametrize(
    "data",
    [
        SAMPLE.replace("\n", "\r\n").encode(),
        SAMPLE.replace("\n", "\r").encode(),
        SAMPLE.replace("\n", " \t\n\t").encode(),
        SAMPLE.replace("00 02 * JAN Mon ", "00\t02   *\t JAN  Mon\t\t").encode(),
        SAMPLE.replace("@daily", "@DAILY").encode(),
        SAMPLE.rstrip().encode(),
        SAMPLE.encode("utf-8-sig"),
        SAMPLE.encode().replace("â".encode(), "â".encode("latin-1")),
    ],
    ids=["crlf", "cr", "padding", "tabs", "case", "no-newline", "bom", "latin-1-comment"],
)
def test_the_way_a_file_was_saved_changes_nothing(tmp_path, data):
    assert read(tmp_path, data) == parse_crontab(SAMPLE)


def test_a_file_without_entries_is_empty():
    assert parse_crontab("") == parse_crontab("# none\n\n") == Crontab((), ())


@pytest.mark.parametrize(
    "macro",
    ["@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually", "@reboot"],
)
def test_a_macro_stands_for_the_time_fields(macro):
    (entry,) = entries(f"{macro}\twww-data  php cron.php", system=True)
    assert (entry.schedule, entry.user, entry.command) == (macro, "www-data", "php cron.php")


@pytest.mark.parametrize(
    ("written", "command", "stdin"),
    [
        (r"date +\%F", "date +%F", None),
        (r"echo a\\b \n \\\% end\\", r"echo a\b \n \% end" + "\\", None),
        ("echo trailing\\", "echo trailing\\", None),
        ("echo a  #  b", "echo a  #  b", None),
        ("A=1 run --only=x", "A=1 run --only=x", None),
        ("7z a out.7z", "7z a out.7z", None),
        ("echo a\x0cb\u2028c", "echo a\x0cb\u2028c", None),
        ("date +%F", "date +", "F\n"),
        ("notify joe%Hi,%%100\\% done%", "notify joe", "Hi,\n\n100% done\n"),
        (r"cat\\%a\\b\c", "cat\\", r"a\\b\c" + "\n"),
        ("cat%", "cat", ""),
    ],
)
def test_a_command_is_read_as_cron_reads_it(written, command, stdin):
    crontab = parse_crontab(f"\n* * * * * {written}")
    assert [(entry.command, entry.stdin) for entry in crontab.entries] == [(command, stdin)]
    expected = [] if stdin is None else ["crontab, line 2: an unescaped %"]
    if "\\\\" in written:
        expected.append(
            r"crontab, line 2: as in Debian's cron, \\ reaches the shell as one backslash; cronie "
            "passes on both"
        )
    assert [warning.partition(" ends")[0] for warning in crontab.warnings] == expected


@pytest.mark.parametrize(
    ("line", "env"),
    [
        ("NAME=value", {"NAME": "value"}),
        ('NAME = "value"', {"NAME": "value"}),
        ("'NAME'\t=\t' a b '", {"NAME": " a b "}),
        ('MAILTO=""', {"MAILTO": ""}),
        ("EMPTY=", {"EMPTY": ""}),
        ("SHELL=/bin/bash", {"SHELL": "/bin/bash"}),
        ("LOG=$HOME/a=b ~ 5% # c", {"LOG": "$HOME/a=b ~ 5% # c"}),
        ("TZ=Asia/Tokyo", {"TZ": "Asia/Tokyo"}),
    ],
)
def test_a_variable_applies_unexpanded_to_the_lines_below_it(line, env):
    crontab = parse_crontab(f"@daily a\n{line}\n@daily b")
    assert [(entry.env, entry.tz) for entry in crontab.entries] == [({}, None), (env, None)]
    assert crontab.warnings == ()


def test_cron_tz_overrides_the_given_zone_until_it_is_emptied():
    found = entries("@daily a", "CRON_TZ=Asia/Tokyo", "@daily b", "CRON_TZ=", "@daily c", tz="UTC")
    assert [entry.tz for entry in found] == ["UTC", "Asia/Tokyo", "UTC"]
    with pytest.raises(InvalidValue, match="unknown time zone 'Mars'"):
        entries("@daily a", tz="Mars")


def test_options_apply_to_the_entries_below_them_until_they_are_emptied():
    values = {"RETRIES": "3", "TIMEOUT": "90", "EXPIRES": "2h", "MISSED": "ALL", "OVERLAP": "allow"}
    values["ON_DEAD"] = '"mail -s 100% root"'
    before, during, after = entries(
        "@daily a",
        *(f"LITEQUEUE_{name}={value}" for name, value in values.items()),
        "@daily b",
        *(f"LITEQUEUE_{name}=" for name in values),
        "@daily c",
    )

    def options(e):
        return e.retries, e.timeout, e.expires, e.missed, e.overlap, e.on_dead

    assert options(before) == options(after) == (0, None, None, "once", "skip", None)
    assert options(during) == (3, 90 * SECOND, 2 * HOUR, "all", "allow", "mail -s 100% root")


def test_a_name_survives_moves_case_and_options():
    (plain,) = entries("0 0 * * mon /opt/backup.sh -q")
    _, moved = entries("@daily x", "LITEQUEUE_RETRIES=2", "0  0 * * MON  /opt/backup.sh -q")
    assert moved.name == plain.name
    assert plain.name.startswith("backup-sh-")


def test_a_name_tells_users_schedules_and_commands_apart():
    lines = ["@daily a x", "@daily b x", "@hourly a x", "@daily a x -v", "@daily a x%in"]
    assert len({entries(line, system=True)[0].name for line in lines}) == len(lines)


def test_repeats_are_numbered():
    first, *others = (entry.name for entry in entries(*["@daily a"] * 3))
    assert others == [f"{first}-2", f"{first}-3"]


@pytest.mark.parametrize(
    ("command", "program"),
    [
        ("redis-cli -a secret save", "redis-cli"),
        ("/opt/Backup.sh secret>log", "backup-sh"),
        ("login;secret", "login"),
        ("PW=secret EMPTY= dump secret", "dump"),
        ('A=\'a secret\' B="a \\" secret" C=a\\ secret D=${HOME}/secret dump', "dump"),
        ("cd /srv/secret && $HOME/bin/dump secret", "dump"),
        ('(cd "a secret"; ./dump)', "dump"),
        ("PW=`echo secret a` dump", "entry"),
        ('PW="$(echo " secret a")" dump', "entry"),
        ("PW=${A:-a secret b} dump", "entry"),
        ("PW+=secret dump", "entry"),
        ("PW=secret", "entry"),
        ("'dump -a secret'", "entry"),
        ("$(<привет>)", "entry"),
    ],
)
def test_a_name_has_the_program_and_none_of_its_arguments(command, program):
    (entry,) = entries(f"@daily {command}")
    assert entry.name[:-9] == program


def test_a_chosen_name_is_for_the_next_entry_only():
    named, other = entries("LITEQUEUE_NAME=nightly backup", "# why", "@daily a", "@daily b")
    assert named.name == "nightly backup"
    assert replace(other, line=1) == entries("@daily b")[0]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["RANDOM_DELAY=5m"], "line 1: RANDOM_DELAY delays nothing; write a whole number"),
        (["PATH=$PATH:/opt"], "line 1: PATH holds a '$', but variables are not expanded"),
        (["MAILTO=$USER@a.test"], "line 1: as in cronie, variables in MAILTO are expanded"),
        (["@daily rsync\xa0-a x y"], "line 1: the command holds U+00A0 NO-BREAK SPACE"),
        (["@daily back\u200bup"], "U+200B ZERO WIDTH SPACE"),
        (["@daily rsync \u2013delete x y"], "U+2013 EN DASH"),
        (["@daily echo \u201chi\u201d"], "U+201C LEFT DOUBLE QUOTATION MARK"),
        (["LITEQUEUE_RETRY=3"], "'LITEQUEUE_RETRY' sets no option; the options are"),
        (["cron_tz=UTC"], "'cron_tz' sets no option"),
        (["@daily a", "LITEQUEUE_NAME=x", ""], "line 2: LITEQUEUE_NAME names nothing"),
        pytest.param(
            ["PATH=", "* * * * * root php cron.php"],
            "line 2: 'root' is an account and not a com",
            marks=pytest.mark.unix("It looks up one of its accounts."),
        ),
    ],
)
def test_a_likely_mistake_gets_one_warning(lines, message):
    (warning,) = warnings(*lines)
    assert message in warning


@pytest.mark.parametrize(
    ("written", "times", "advice"),
    [
        ("0 0 31 2 *", None, "has no day 31"),
        ("0 22-6 * * *", None, "write 22-23,0-6"),
        ("0 0 * * SAT-MON", None, "write 6-7,1"),
        ("0 0 */2 * 5-1", None, "write 5-7,1"),
        ("0 0 31 2 5-1", None, "write 5-7,1"),
        ("0 12,22-6 * * *", "0 12 * * *", "write 22-23,0-6"),
        ("0 0 1 * sat-mon", "0 0 1 * *", "write 6-7,1"),
        ("0 0 30-2 * fri", "0 0 * * fri", "write 30-31,1-2"),
        ("0 0 30-2,*/10 * fri", "0 0 1,*/10 * fri", "write 30-31,1-2"),
    ],
)
def test_times_that_select_nothing_load_and_a_warning_says_what_runs(written, times, advice):
    crontab = parse_crontab(f"{written} a\n@daily b")
    assert [(e.schedule, e.times) for e in crontab.entries] == [(written, times), ("@daily",) * 2]
    (warning,) = crontab.warnings
    does = f"runs only as '{times}'" if times else "never runs"
    assert warning.startswith(f"crontab, line 1: as in cron, this line {does}: ")
    assert advice in warning


def test_a_look_alike_in_quotes_is_meant():
    assert warnings("@daily echo '5\xa0km' \"\u201chi\u201d\" a\u2013b") == ()


@pytest.mark.parametrize(
    ("line", "times", "command", "words"),
    [
        ("0 1 * * * root -n  a -n", "0 1 * * *", "a -n", "-n mails only"),
        ("-0 1 * * * root a", "0 1 * * *", "a", "a leading - is accepted"),
        ("-@daily root a", "@daily", "a", "a leading - is accepted"),
        ("0 1 * * Sat-Sun root a", "0 1 * * sat-7", "a", "a range may end on Sunday"),
        ("0 1 1 * sun-sun,1-0/2 root a", "0 1 1 * sun-sun,1-7/2", "a", "a range may end"),
        ("5~5 23~ ~1 * sat~sat root a", "5 23 1 * 6", "a", "~ picks a value, here '5 23 1 * 6'"),
    ],
)
def test_cronies_forms_are_read_as_it_reads_them_and_say_so(line, times, command, words):
    crontab = parse_crontab(line, system=True)
    [entry], [warning] = crontab.entries, crontab.warnings
    assert (entry.times, entry.command, entry.name[:2]) == (times, command, "a-")
    assert entry.mails_only_failures == ("-n" in line)
    assert warning.startswith(f"crontab, line 1: as in cronie, {words}")
    assert Cron(entry.times, "UTC").next_after(datetime.now(UTC))


def test_a_weekend_up_to_sunday_has_both_days():
    cron, day = Cron(entries("0 0 * * sat-sun a")[0].times, "UTC"), datetime(2030, 1, 1, tzinfo=UTC)
    assert [f"{(day := cron.next_after(day)):%a}" for _ in range(3)] == ["Sat", "Sun", "Sat"]


def test_a_random_time_holds_across_loads_and_differs_among_entries_and_machines(monkeypatch):
    def minutes(on):
        monkeypatch.setattr(machine, "lasting_id", lambda: on)
        found = entries(*(f"10~14 * * * * job {number}" for number in range(100)))
        return [int(each.times.split()[0]) for each in found]

    assert minutes("here") == minutes("here") != minutes("there")
    assert set(minutes("here")) == {10, 11, 12, 13, 14}


def test_jitter_is_set_by_whichever_of_its_two_variables_came_last():
    lines = ["RANDOM_DELAY=60", "LITEQUEUE_JITTER=90s", "RANDOM_DELAY=0", "LITEQUEUE_JITTER="]
    found = entries(*(f"{line}\n@daily a" for line in lines))
    assert [entry.jitter for entry in found] == [HOUR, 90 * SECOND, 0, 0]


@pytest.mark.unix("It looks up its accounts and its programs.")
def test_a_program_named_like_an_account_or_a_weekday_is_a_command(tmp_path):
    for name in ("root", "mon"):
        (tmp_path / name).touch(mode=0o755)
    crontab = parse_crontab(f"PATH={tmp_path}\n@daily root -b\n* * * * * mon -d")
    assert [entry.command for entry in crontab.entries] == ["root -b", "mon -d"]
    assert crontab.warnings == ()


@pytest.mark.parametrize(
    ("line", "system", "message"),
    [
        ("61 * * * * a", False, "minute field '61': '61' is out of range; use 0-59"),
        ("5-1 24 * * * a", False, "hour field '24': '24' is out of range"),
        ("LITEQUEUE_JITTER=some", False, "LITEQUEUE_JITTER: 'some' is not a duration"),
        ("* * * * /bin/a b", False, "day-of-week field '/bin/a'"),
        ("0 0 12 * * * a", False, r"sixth field '\*': expected 5 time fields .* found 6"),
        ("0 0 12 * * MON-FRI root a", True, "sixth field 'MON-FRI': .* found 6"),
        ("0 0 12 * * ? 2026 a", False, "sixth field .* found 7"),
        ("hello world", False, "expected 5 time fields .* found 2"),
        ("30~5 * * * * a", False, "minute field '30~5': .* write 5~30"),
        ("0~60 * * * * a", False, "minute field '0~60': '60' is out of range"),
        ("0~30/2 * * * * a", False, "minute field '0~30/2': .* no step"),
        ("@daily -n", False, "command: it is missing"),
        ("@often a", False, "unknown macro '@often'"),
        ("* * * * *", False, "command: it is missing"),
        ("@daily %input", False, "command: it is missing"),
        ("@daily backup", True, "command: it is missing; write one after the user 'backup'"),
        ("@daily /bin/a b", True, "user field '/bin/a': .* drop --system"),
        ("export A=1", False, "variable: .* drop 'export'"),
        ('A="x" # why', False, "variable 'A': .* close the quote"),
        ('A="', False, "variable 'A': .* close the quote"),
        ("CRON_TZ=Mars/Olympus", False, "CRON_TZ: unknown time zone 'Mars/Olympus'"),
        ("LITEQUEUE_RETRIES=-1", False, "LITEQUEUE_RETRIES: '-1' is not a count"),
        ("LITEQUEUE_TIMEOUT=soon", False, "LITEQUEUE_TIMEOUT: 'soon' is not a duration"),
        ("LITEQUEUE_EXPIRES=0", False, "LITEQUEUE_EXPIRES: it must be above zero"),
        ("LITEQUEUE_STALE_AFTER=0", False, "LITEQUEUE_STALE_AFTER: it must be above zero"),
        ("LITEQUEUE_LIMIT=a\x1bb", False, "LITEQUEUE_LIMIT: .* printable"),
        ("LITEQUEUE_MISSED=some", False, "LITEQUEUE_MISSED: .* once, all, skip"),
        ("LITEQUEUE_OVERLAP=no", False, "LITEQUEUE_OVERLAP: .* skip, allow"),
        ("LITEQUEUE_NAME=a\x1bb", False, "LITEQUEUE_NAME: .* printable"),
    ],
)
def test_a_bad_line_is_named_with_its_field_and_cause(line, system, message):
    with pytest.raises(InvalidValue, match=f"^my/tab, line 2: {message}"):
        parse_crontab(f"# first\n{line}\n", source="my/tab", system=system)


def test_two_entries_cannot_share_a_chosen_name():
    with pytest.raises(InvalidValue, match=r"line 4: .* on line 2 is already called 'x'"):
        entries("LITEQUEUE_NAME=x", "@daily a", "LITEQUEUE_NAME=x", "@daily b")


def test_all_bad_lines_are_listed_together(tmp_path):
    with pytest.raises(InvalidValue) as refusal:
        read(tmp_path, b"61 * * * * a\n@daily fine\nCRON_TZ=Mars\n@daily caf\xe9\n")
    lines = str(refusal.value).splitlines()
    assert [line.split(": ")[0] for line in lines] == [
        f"{tmp_path / 'tab'}, line {number}" for number in (1, 3, 4)
    ]
    assert "not UTF-8" in lines[2]


def test_the_list_of_bad_lines_has_an_end():
    with pytest.raises(
        InvalidValue, match=r"line 1000: .*\ncrontab: stopped after 1000 bad lines$"
    ):
        parse_crontab("x\n" * 100_000)


def test_the_number_of_variables_is_limited():
    with pytest.raises(InvalidValue, match=r"^crontab, line 1001: .* at most 1000"):
        entries(*(f"V{n}=1" for n in range(1001)))


def test_utf_16_is_refused_in_one_message(tmp_path):
    with pytest.raises(InvalidValue, match=r"line 1: .* UTF-16; save it as UTF-8 text$"):
        read(tmp_path, SAMPLE.encode("utf-16"))


def test_a_crontab_past_a_mebibyte_is_refused(tmp_path):
    assert read(tmp_path, b"#" * MAX_BYTES).entries == ()
    with pytest.raises(InvalidValue, match="tab is over 1 MiB"):
        read(tmp_path, b"#" * (MAX_BYTES + 1))
    with pytest.raises(InvalidValue, match="over 1 MiB"):
        parse_crontab("#" * (MAX_BYTES + 1))


def test_an_unreadable_file_is_refused_with_the_cause(tmp_path):
    with pytest.raises(InvalidValue, match=r"cannot read the crontab .*gone: No such file"):
        read_crontab(tmp_path / "gone")


@pytest.mark.parametrize("start", ["", "@daily ", "* * * * * ", "LITEQUEUE_TIMEOUT=", "CRON_TZ="])
def test_a_very_long_line_does_not_hang_the_parser(start):
    for filler in ("a", "1", "\\", "%", " =", "a/", '"'):
        try:
            assert len(entries(start + filler * 50_000 + "!")) <= 1
        except InvalidValue as error:
            assert len(str(error)) < 300


def test_arbitrary_text_gives_usable_entries_or_an_error_of_ours():
    rng = random.Random(1)
    starts = ["", "* * * * * ", "@daily ", "0 0 ", "A=", "CRON_TZ=", "LITEQUEUE_TIMEOUT="]
    atoms = [*"  \t\n\r*,-/=%\\\"'#@015a\0\xa0\x85\ufeff\udc80é", "root", "mon", "UTC", "* * * "]
    found = 0
    for _ in range(4000):
        lines = [rng.choice(starts) + "".join(rng.choices(atoms, k=rng.randrange(7))) for _ in "ab"]
        try:
            parsed = entries(*lines, system=rng.random() < 0.3)
        except InvalidValue as error:
            assert str(error).encode().startswith(b"crontab, line ")
            continue
        found += len(parsed)
        assert len({entry.name for entry in parsed}) == len(parsed)
        assert all(entry.command.encode() and Cron(entry.schedule, "UTC") for entry in parsed)
    assert found > 200
