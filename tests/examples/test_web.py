import os
import subprocess
import sys
from pathlib import Path

VISIT = """
import os, shutil
from litequeue.testing import crashes
from web import create_app, lq, welcome

client = create_app().test_client()
first = client.post("/signup", data={"email": "reader@example.org"})
second = client.post("/signup", data={"email": "reader@example.org"})
lq.job(first.json["job"]).result(timeout=30)
assert client.get("/jobs/").status_code == 401
page = client.post("/jobs/login", data={"token": "x" * 16}, follow_redirects=True)
print(first.status_code, second.status_code, lq.stats().total_enqueued, page.status_code)
print(page.text)

lq.stop()
for crash in crashes(lq):
    shutil.rmtree("outbox")
    welcome.enqueue(first.json["user"])
    crash.run_due()
    assert os.listdir("outbox") == ["1.eml"], crash
"""


def test_a_signup_sends_one_mail_which_shows_in_the_dashboard(tmp_path):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2] / "examples")}
    environment["LITEQUEUE_TOKEN"] = "x" * 16
    command = [sys.executable, "-c", VISIT]
    output = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    summary, _, page = output.partition("\n")
    assert summary == "201 409 1 200"
    assert "queue=mail" in page
    assert "To: reader@example.org" in (tmp_path / "outbox" / "1.eml").read_text()
