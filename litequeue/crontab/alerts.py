"""What follows a run: its output as a mail, and its report for `ON_SUCCESS` or `ON_DEAD`."""

import email.policy
import os
import shlex
import shutil
import socket
import threading
from collections.abc import Mapping
from dataclasses import replace
from email.header import Header
from email.message import EmailMessage
from email.utils import formatdate

from litequeue.crontab.command import own_name
from litequeue.model.crontabs import Command
from litequeue.model.text import excerpt, printable
from litequeue.system.sessions import SH
from litequeue.worker.reporting.log import log

#: Where `sendmail` is looked for after the runner's `PATH`.
USUAL_FOLDER = "/usr/sbin"

# A body whose lines are within SMTP's limit goes as it is, and any other is encoded.
_POLICY = email.policy.default.clone(max_line_length=998)


class Mailer:
    """Looks for `sendmail` each time, as it may be installed later, but says only once if not."""

    def __init__(self) -> None:
        self._warning = threading.Lock()

    def find_sendmail(self) -> str | None:
        path = os.pathsep.join([*os.get_exec_path(), USUAL_FOLDER])
        if found := shutil.which("sendmail", path=path):
            return os.path.abspath(found)
        if self._warning.acquire(blocking=False):
            log.warning(
                "MAILTO is set, but no mail is sent: there is no sendmail on the runner's PATH or "
                "in %s. Install one, such as msmtp-mta.",
                USUAL_FOLDER,
            )
        return None


def recipients(variables: Mapping[str, str]) -> str:
    """Empty if no mail is wanted."""
    return variables.get("MAILTO", "").strip()


def mail_of(sendmail: str, run: Command, output: str) -> Command:
    """To store. It is `addressed` only when it runs, as the addresses are values of variables."""
    user, host = run.user or own_name(), socket.gethostname().partition(".")[0]
    headers = [
        _text_header("Subject", f"Cron <{user}@{host}> {run.text}"),
        f"Date: {formatdate(localtime=True)}",
        "Auto-Submitted: auto-generated",
        _text_header("X-Litequeue-Entry", run.name),
    ]
    body = EmailMessage(_POLICY)
    body.set_content(printable(output.replace("\r\n", "\n"), keep="\n\t"))
    message = "\n".join([*headers, body.as_bytes().decode()])
    # -i: a line with a lone dot does not end the message. -t: the recipients are those in To.
    text = shlex.join([sendmail, "-i", "-t"])
    return Command(f"{run.name} mail", text, message, run.user, run.env | {"SHELL": SH})


def addressed(mail: Command) -> Command:
    """Sends the message as the entry's user, as cron does."""
    user, sender = mail.user or own_name(), printable(mail.env.get("MAILFROM", "").strip())
    headers = f"From: {sender or f'{user} (Cron Daemon)'}\nTo: {printable(recipients(mail.env))}\n"
    text = f"{mail.text} -f {shlex.quote(sender)}" if sender else mail.text
    return replace(mail, text=text, stdin=f"{headers}{mail.stdin}")


def _text_header(name: str, text: str) -> str:
    """`EmailMessage` would decode what looks like an encoded word, even into a line break."""
    text = excerpt(text, 200)
    if text.isascii() and "=?" not in text and len(text) < 900:
        return f"{name}: {text}"
    return f"{name}: {Header(text, 'utf-8', header_name=name).encode()}"


def hook_of(run: Command, option: str, report: str) -> Command:
    """The command of `option`, "on_success" or "on_dead", with the report as its input."""
    return replace(run, name=f"{run.name} {option}", text=getattr(run, option) or "", stdin=report)


def report_of(command: Command, job_id: int | None, attempts: int, ending: str, output: str) -> str:
    lines = [f"Entry: {command.name}", f"Command: {command.text}", f"Job: {job_id}"]
    lines += [f"Attempts: {attempts}", "", ending, output]
    return "\n".join(lines).rstrip("\n") + "\n"
