"""A Tk app that compresses files in the background. Quit at any moment, and it resumes.

    python examples/desktop.py [FILE...]

Each file becomes FILE.xz, a megabyte at a time. Each piece is a step, so none is done twice. The
work is done in child processes: it uses every core, never slows the window, and can be cancelled.
"""

import lzma
import os
import queue
import signal
import sys
import tkinter
from pathlib import Path
from tkinter import filedialog, ttk

from platformdirs import user_state_path

from litequeue import Abort, JobInfo, LiteQueue, current_job

PIECE = 1 << 20

lq = LiteQueue()


def append_piece(source: Path, target: Path, number: int, offset: int) -> int:
    """Writes one piece at `offset`, over whatever a crash left there, and returns the new end."""
    with source.open("rb") as reader, target.open("ab") as writer:
        reader.seek(number * PIECE)
        writer.truncate(offset)
        written = writer.write(lzma.compress(reader.read(PIECE)))
        writer.flush()
        os.fsync(writer.fileno())
    return offset + written


@lq.task(process=True, retries=2)
def compress(source: Path) -> None:
    job, target = current_job(), source.with_name(f"{source.name}.xz")
    if job.step("look", lambda: target.exists()):  # A step, as later attempts find our own file.
        raise Abort(f"{target.name} exists already")
    draft, pieces, end = draft_of(source), source.stat().st_size // PIECE + 1, 0
    for number in range(pieces):
        job.raise_if_interrupted()
        end = job.step(f"piece {number}", append_piece, source, draft, number, end)
        job.progress(number + 1, pieces)
    if draft.exists():  # Or an earlier attempt was cut short just after this.
        draft.replace(target)


def draft_of(source: Path) -> Path:
    return source.with_name(f"{source.name}.xz.part")


class Window(tkinter.Tk):
    def __init__(self) -> None:
        super().__init__()
        self.title("Compressor")
        self.protocol("WM_DELETE_WINDOW", self.quit)
        ttk.Button(self, text="Add files", command=self.choose).grid(padx=8, pady=8, sticky="w")
        self.rows: dict[int, tuple[ttk.Label, ttk.Progressbar, ttk.Button]] = {}
        # Events arrive on a background thread, and Tk may only be touched from this one.
        self.events: queue.SimpleQueue[JobInfo] = queue.SimpleQueue()
        lq.subscribe(lambda event: self.events.put(event.job))
        for job in reversed(lq.jobs(limit=20)):
            self.show(job)
        self.poll()

    def choose(self) -> None:
        for name in filedialog.askopenfilenames():
            self.add(Path(name))

    def add(self, path: Path) -> None:
        job = compress.using(key=path.resolve().as_uri(), on_duplicate="keep").enqueue(
            path.resolve()
        )
        self.show(job.info())

    def cancel(self, job_id: int) -> None:
        # A running job is signalled, and killed 2 s later. Its event comes once it is gone.
        lq.job(job_id).cancel()
        if (job := lq.job(job_id).info()).finished_at:
            self.events.put(job)  # One that was only waiting has no event.

    def poll(self) -> None:
        while not self.events.empty():
            self.show(job := self.events.get())
            if job.state == "cancelled":
                draft_of(Path(job.arguments["source"])).unlink(missing_ok=True)
        self.after(50, self.poll)

    def show(self, job: JobInfo) -> None:
        if job.id not in self.rows:
            cancel = ttk.Button(self, text="Cancel", command=lambda: self.cancel(job.id))
            self.rows[job.id] = ttk.Label(self, width=50), ttk.Progressbar(self, length=200), cancel
            for column, widget in enumerate(self.rows[job.id]):
                widget.grid(row=len(self.rows), column=column, padx=8, pady=2)
        label, bar, cancel = self.rows[job.id]
        cancel.state(["disabled" if job.finished_at else "!disabled"])
        reason = f" ({job.error.message})" if job.error and job.state == "dead" else ""
        label["text"] = f"{Path(str(job.arguments['source'])).name}: {job.state}{reason}"
        if job.progress:
            bar["maximum"], bar["value"] = job.progress.total, job.progress.done


def start(files: list[str]) -> Window:
    lq.open(user_state_path("litequeue-compressor") / "jobs.db")
    window = Window()
    signal.signal(signal.SIGTERM, lambda *_: window.after(0, window.quit))  # As at a logout.
    for name in files:
        window.add(Path(name))
    lq.start()
    return window


def run(window: Window) -> None:
    window.mainloop()
    window.destroy()
    lq.stop(interrupt=True, timeout=1)
    lq.close()


if __name__ == "__main__":
    run(start(sys.argv[1:]))
