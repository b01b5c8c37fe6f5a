"""`litequeue.conditions`: what the system says of its power, and of a port."""

import socket
import subprocess
from types import SimpleNamespace

import pytest

from litequeue import Wait, conditions
from litequeue.conditions import on_mains, reachable

PLUGGED, UNPLUGGED = ({"type": "Mains", "online": each} for each in "10")
DRAINING, CHARGING = ({"type": "Battery", "status": each} for each in ("Discharging", "Charging"))


def test_on_mains_gets_an_answer_from_this_system():
    assert isinstance(on_mains(), bool)


@pytest.mark.parametrize(
    ("supplies", "expected"),
    [
        pytest.param([], True, id="server"),
        pytest.param([DRAINING | {"scope": "Device"}], True, id="desktop with a mouse"),
        pytest.param([PLUGGED, CHARGING], True, id="charging"),
        pytest.param([PLUGGED, DRAINING], True, id="above its charging limit"),
        pytest.param([UNPLUGGED, {"type": "USB", "online": "1"}, CHARGING], True, id="USB charger"),
        pytest.param([UNPLUGGED, DRAINING], False, id="unplugged"),
        pytest.param([{"type": "USB", "online": "1"}, DRAINING], False, id="charging a phone"),
        pytest.param([UNPLUGGED, {"status": "Not charging"}, DRAINING], False, id="two batteries"),
    ],
)
def test_on_linux_the_power_supplies_decide(supplies, expected, tmp_path, monkeypatch):
    for number, attributes in enumerate(supplies):
        (supply := tmp_path / "supplies" / str(number)).mkdir(parents=True)
        for name, value in attributes.items():
            (supply / name).write_text(f"{value}\n")
    monkeypatch.setattr(conditions, "sys", SimpleNamespace(platform="linux"))
    monkeypatch.setattr(conditions, "_POWER_SUPPLIES", tmp_path / "supplies")
    assert on_mains() is expected


@pytest.mark.unix("It compiles a library that stands in for macOS's.")
def test_on_macos_only_unlimited_time_is_mains(tmp_path, monkeypatch):
    source = "double left[] = {-2, -1, 5400}; int calls;\n"
    source += "double IOPSGetTimeRemainingEstimate(void) { return left[calls++]; }"
    build = ["gcc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "iokit.so"]
    subprocess.run(build, input=source, text=True, check=True)
    monkeypatch.setattr(conditions, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(conditions, "_IOKIT", str(tmp_path / "iokit.so"))
    assert [on_mains() for _ in range(3)] == [True, False, False]


@pytest.mark.parametrize(("line", "expected"), [(0, False), (1, True), (255, True)])
def test_on_windows_only_an_offline_line_is_not_mains(line, expected, monkeypatch):
    calls = SimpleNamespace(PowerStatus=list, GetSystemPowerStatus=lambda into: into.append(line))
    monkeypatch.setattr(conditions, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(conditions, "windows_calls", calls)
    assert on_mains() is expected


def test_jobs_wait_until_a_port_listens_and_tasks_share_one_probe(lq):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        host, port = server.getsockname()
        for name in "ab":
            job = lq.task(name=name, requires=reachable(host, port))(lambda: None).enqueue()
        assert lq.run_due() == 0
        assert job.info().waiting_for == Wait("condition", name=f"reachable('127.0.0.1', {port})")
        server.listen()
        assert lq.run_due() == 2
        server.setblocking(False)
        server.accept()[0].close()
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("host", "port", "words"),
    [
        ("https://nas.test", 443, "a name or an address alone"),
        ("nas.test:22", 22, "a name or an address alone"),
        ("nas..test", 22, "a name or an address alone"),
        ("", 22, "host must have"),
        ("nas.test", 0, "port must be from 1 to 65535"),
        ("nas.test", "22", "port must be an integer"),
    ],
)
def test_what_could_never_be_reached_is_refused_at_once(host, port, words):
    with pytest.raises((TypeError, ValueError), match=words):
        reachable(host, port)
