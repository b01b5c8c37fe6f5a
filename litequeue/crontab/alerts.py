"""What follows a run: its output as a mail, and its report for `ON_SUCCESS` or `ON_DEAD`."""

import os
import re
import shlex
import shutil
import socket
import threading
from collections.abc import Mapping
from dataclasses import replace
from email import quoprimime
from email.header import Header
from email.utils import formatdate, parseaddr

from litequeue.crontab.command import own_name, surroundings
from litequeue.model.crontabs import Command
from litequeue.model.text import excerpt, printable
from litequeue.system.sessions import SH
from litequeue.worker.reporting.log import log

#: Where `sendmail` is looked for after the runner's `PATH`.
USUAL_FOLDER = "/usr/sbin"

# SMTP's limit on a line's bytes, and quoted-printable's on an encoded line's.
_LONGEST_LINE, _LONGEST_ENCODED = 998, 76
_VARIABLE = re.compile(r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})", re.ASCII)
# The variables that stand for a header, as in cron.
_HEADERS = {
    "CONTENT_TYPE": "Content-Type",
    "CONTENT_TRANSFER_ENCODING": "Content-Transfer-Encoding",
}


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


def mail_of(sendmail: str, run: Command, output: bytes) -> Command:
    """To store. It is `addressed` only when it runs, as the addresses are values of variables."""
    user, host = run.user or own_name(), socket.gethostname().partition(".")[0]
    headers = [
        _text_header("Subject", f"Cron <{user}@{host}> {run.text}"),
        f"Date: {formatdate(localtime=True)}",
        "Auto-Submitted: auto-generated",
        _text_header("X-Litequeue-Entry", run.name),
        "MIME-Version: 1.0",
    ]
    message = "\n".join([*headers, _content(run.env, output)])
    # -i: a line with a lone dot does not end the message. -t: the recipients are those in To.
    text = shlex.join([sendmail, "-i", "-t"])
    return Command(f"{run.name} mail", text, message, run.user, run.env | {"SHELL": SH})


def _content(variables: Mapping[str, str], output: bytes) -> str:
    """The body, after those of its headers that `addressed` is not to take from the variables."""
    kind, encoding = (variables.get(name, "").strip().lower() for name in _HEADERS)
    output, headers = output.replace(b"\r\n", b"\n").removesuffix(b"\n") + b"\n", ""
    if not kind:
        headers = 'Content-Type: text/plain; charset="utf-8"\n'
        output = printable(output.decode(errors="replace"), keep="\n\t").encode()
    body = output.decode(errors="replace")
    fits = body.encode() == output and max(map(len, output.split(b"\n"))) <= _LONGEST_LINE
    # The command has encoded these itself.
    is_encoded = encoding in ("base64", "quoted-printable") or kind.startswith("multipart/")
    if not (is_encoded or (fits and "\0" not in body)):
        headers += "Content-Transfer-Encoding: quoted-printable\n"
        body = quoprimime.body_encode(output.decode("latin-1"), _LONGEST_ENCODED)
    elif not encoding:
        headers += "Content-Transfer-Encoding: 8bit\n"
    return f"{headers}\n{body}"


def addressed(mail: Command) -> Command:
    """Sends the message as the entry's user, as cron does."""
    env = surroundings(mail.user, mail.env)["env"]

    def expanded(name: str) -> str:
        value = mail.env.get(name, "").strip()
        return printable(_VARIABLE.sub(lambda match: env.get(match[1] or match[2], ""), value))

    sender, stored_headers = expanded("MAILFROM"), (mail.stdin or "").partition("\n\n")[0]
    name, address = parseaddr(sender)
    if not name.isascii():
        sender = f"{Header(name, 'utf-8').encode()} <{address}>"
    headers = [f"From: {sender or f'{mail.user or own_name()} (Cron Daemon)'}"]
    headers.append(f"To: {expanded('MAILTO')}")
    for variable, header in _HEADERS.items():
        if (value := mail.env.get(variable, "").strip()) and f"\n{header}:" not in stored_headers:
            headers.append(f"{header}: {printable(value)}")
    text = f"{mail.text} -f {shlex.quote(address)}" if address else mail.text
    return replace(mail, text=text, stdin="\n".join([*headers, mail.stdin or ""]))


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
