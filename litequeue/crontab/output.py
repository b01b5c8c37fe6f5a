"""A command's output: logged line by line, with its end kept, in flat memory."""

import codecs

from litequeue.api import crontab_support
from litequeue.api.crontab_runs import TAIL_BYTES
from litequeue.model.text import printable
from litequeue.worker.context import current_job
from litequeue.worker.reporting.log import log

#: Past this many bytes of one attempt, logging stops, so that a flood cannot fill the disk.
MOST_LOGGED = 10 << 20
#: A line of more characters is logged in pieces.
LONGEST_LINE = 4096
#: Bytes of output in one mail.
MOST_MAILED = 1 << 20
_LINES_PER_WAIT = 100


class Output:
    def __init__(self, name: str, *, mailed: bool = False) -> None:
        self._label = printable(f"job {current_job().id} {name}")
        self._fields = {"job_id": current_job().id, "entry": name}
        self._head, self._head_size = bytearray(), MOST_MAILED if mailed else 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._tail = bytearray()
        self._line = ""
        self._size = self._lines_logged = 0
        self._log_answers = True

    def add(self, data: bytes) -> None:
        self._head += data[: self._head_size - len(self._head)]
        self._tail += data
        del self._tail[:-TAIL_BYTES]
        if self._size < MOST_LOGGED:
            *lines, rest = (self._line + self._decoder.decode(data)).split("\n")
            # A long line that has not ended is logged now, but for its last piece.
            cut = max(len(rest) - 1, 0) // LONGEST_LINE * LONGEST_LINE
            for line in [*lines, rest[:cut]] if cut else lines:
                self._log(line)
            self._line = rest[cut:]
            if self._size + len(data) >= MOST_LOGGED:
                self._log_last_line()
                note = f"wrote {MOST_LOGGED >> 20} MiB; the rest is not logged."
                log.warning("%s %s", self._label, note, extra=self._fields)
                crontab_support.add_to_job_log("WARNING", f"The command {note}")
        self._size += len(data)

    def finish(self) -> str:
        """Logs a last line that has no end, and returns the text to store."""
        self._log_last_line()
        return self._tail.decode(errors="replace")

    def for_mail(self) -> str:
        """Empty without `mailed`. Past `MOST_MAILED`, a note stands for the middle."""
        if self._size <= MOST_MAILED or not self._head:
            return self._head.decode(errors="replace")
        note = f"\n[{self._size - MOST_MAILED:,} bytes are left out here.]\n".encode()
        return (self._head[:-TAIL_BYTES] + note + self._tail).decode(errors="replace")

    def _log_last_line(self) -> None:
        if rest := self._line + self._decoder.decode(b"", final=True):
            self._log(rest)
        self._line = ""

    def _log(self, line: str) -> None:
        for start in range(0, len(line) or 1, LONGEST_LINE):
            piece = line[start : start + LONGEST_LINE]
            crontab_support.add_to_job_log("INFO", piece)
            log.info("%s | %s", self._label, printable(piece, keep="\t"), extra=self._fields)
            self._wait_for_the_log()

    def _wait_for_the_log(self) -> None:
        """A command can outrun the log's thread, whose queue would grow and then drop lines.

        Waiting fills the pipe, which slows the command down. A blocked log is waited for only once.
        """
        self._lines_logged += 1
        # It does not look for an interruption. The command may have succeeded by now, and a job
        # that has seen one would run again.
        if self._lines_logged % _LINES_PER_WAIT == 0 and self._log_answers:
            self._log_answers = log.flush()
