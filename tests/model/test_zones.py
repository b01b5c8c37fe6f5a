from datetime import UTC, datetime
from importlib.resources import files
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import pytest
import tzlocal

from litequeue.model import clock
from litequeue.model.errors import InvalidType, InvalidValue
from litequeue.model.zones import find_zone, next_instant, wall_from_datetime

BERLIN_FILE = files("tzdata") / "zoneinfo/Europe/Berlin"


def test_a_zone_is_found_by_name_or_given_as_it_is():
    assert find_zone("Europe/Berlin") is find_zone(ZoneInfo("Europe/Berlin"))


@pytest.mark.parametrize(
    "name",
    [
        *("Mars/Olympus", "", "Europe", "../UTC", "/UTC", "a\0b", "zone.tab", "\ud800", "+02:00"),
        *(
            "__init__/x",
            pytest.param("x" * 5000, id="long"),
            pytest.param("a/" * 999 + "a", id="deep"),
        ),
    ],
)
def test_an_unknown_zone_is_refused(name):
    with pytest.raises(InvalidValue, match=r"unknown time zone .* IANA name"):
        find_zone(name)


def test_a_zone_without_a_name_is_refused():
    with BERLIN_FILE.open("rb") as file, pytest.raises(InvalidValue, match="without a name"):
        find_zone(ZoneInfo.from_file(file))
    with pytest.raises(InvalidType, match="tz must be a ZoneInfo or an IANA name"):
        find_zone(3600)


def test_the_standard_utc_constant_is_a_zone():
    assert find_zone(UTC).key == "UTC"


@pytest.mark.parametrize(
    ("setting", "name"),
    [
        ("Asia/Tokyo", "Asia/Tokyo"),
        (":Asia/Tokyo", "Asia/Tokyo"),
        ("", "UTC"),
        pytest.param(
            f":{BERLIN_FILE}",
            "Europe/Berlin",
            id="file",
            marks=pytest.mark.unix("Only there may TZ name a file."),
        ),
    ],
)
def test_the_local_zone_follows_tz(monkeypatch, setting, name):
    monkeypatch.setenv("TZ", setting)
    assert find_zone(None).key == name


def test_a_local_zone_without_a_name_is_not_taken_for_another(monkeypatch):
    monkeypatch.setenv("TZ", "CET-1CEST")
    with pytest.raises(InvalidValue, match=r"TZ='CET-1CEST'.* no IANA name; pass tz="):
        find_zone(None)


def test_without_tz_the_local_zone_is_the_systems(monkeypatch):
    monkeypatch.delenv("TZ", raising=False)
    monkeypatch.setattr(tzlocal, "get_localzone_name", lambda: "Africa/Accra")
    assert find_zone(None).key == "Africa/Accra"


def conflicting_settings():
    raise ZoneInfoNotFoundError


@pytest.mark.parametrize("lookup", [lambda: None, conflicting_settings])
def test_a_system_that_names_no_zone_is_not_taken_for_utc(monkeypatch, lookup):
    monkeypatch.delenv("TZ", raising=False)
    monkeypatch.setattr(tzlocal, "get_localzone_name", lookup)
    with pytest.raises(InvalidValue, match="pass tz="):
        find_zone(None)


@pytest.mark.parametrize(
    ("tz", "wall", "fixed", "expected"),
    [
        ("Europe/Berlin", "2026-03-29 02:30", True, ["2026-03-29 01:00"]),
        ("Europe/Berlin", "2026-03-29 02:30", False, []),
        ("Europe/Berlin", "2026-10-25 02:30", True, ["2026-10-25 00:30"]),
        ("Europe/Berlin", "2026-10-25 02:30", False, ["2026-10-25 00:30", "2026-10-25 01:30"]),
        ("Australia/Lord_Howe", "2024-10-06 02:15", True, ["2024-10-05 15:30"]),
        ("Pacific/Apia", "2011-12-30 12:00", True, ["2011-12-30 10:00"]),
    ],
)
def test_a_wall_time_at_a_change_maps_to_the_right_instants(tz, wall, fixed, expected):
    wall = wall_from_datetime(datetime.fromisoformat(wall))

    def only_match(after):
        return wall if wall > after else None

    found, at = [], 0
    while at := next_instant(ZoneInfo(tz), only_match, at, fixed=fixed):
        found.append(f"{clock.to_datetime(at):%Y-%m-%d %H:%M}")
    assert found == expected
