"""A Tk download manager. Quit it or kill it at any moment, and each file goes on where it was.

    python examples/file_server.py &
    python examples/desktop.py http://127.0.0.1:8642/{a,b,c,d,e}.bin

Files go to the folder `downloads`. The queue is all the state there is: the table shows what
`lq.watch` yields, and each button is one call.
"""

import os
import queue
import re
import signal
import sys
import threading
import tkinter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tkinter import simpledialog, ttk
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

from platformdirs import user_state_path

from litequeue import Abort, Job, JobInfo, LiteQueue, Snooze, current_job

PIECE = 1 << 20

lq = LiteQueue()
downloads = lq.limit("downloads", concurrency=2)


@dataclass
class Place:
    """How far a download has come, in which version of the file."""

    done: int = 0
    size: int | None = None
    etag: str | None = None


@lq.task(name="download", limit=downloads)
def download(url: str, folder: Path) -> None:
    job = current_job()
    target = target_of(job.id, url, folder)
    if target.exists():  # An earlier attempt was cut short just after its last line.
        return
    part, place = part_of(target), job.last_checkpoint(Place) or Place()
    if not part.exists():
        place = Place()
    if place.done != place.size:
        fetch(url, part, place)
    part.replace(target)


def fetch(url: str, part: Path, place: Place) -> None:
    job = current_job()
    with request(url, place) as response, part.open("ab") as file:
        if response.status != 206:  # The whole file: we are at its start, or it has changed.
            place = Place(0, response.length, response.headers["ETag"])
        file.truncate(place.done)  # A crash may have left more than the checkpoint knows of.
        while piece := response.read(PIECE):
            place.done += file.write(piece)
            file.flush()
            os.fsync(file.fileno())
            job.checkpoint(place)
            job.progress(place.done, place.size)
            job.raise_if_interrupted()
    if place.size not in (None, place.done):
        raise ConnectionError("The server hung up.")


def request(url: str, place: Place):
    rest = {"Range": f"bytes={place.done}-", "If-Range": place.etag} if place.etag else {}
    try:
        return urlopen(Request(url, headers=rest), timeout=30)
    except HTTPError as error:
        if error.code == 429:  # The hold keeps the other downloads from asking meanwhile.
            wait = error.headers.get("Retry-After", "")
            raise Snooze(int(wait) if wait.isdecimal() else 60, hold=True) from error
        if error.code < 500:
            raise Abort(str(error)) from error
        raise


def target_of(job_id: int | None, url: str, folder: Path) -> Path:
    name = re.sub(r"[^\w.-]", "_", urlsplit(url).path.rpartition("/")[2])
    return folder / f"{job_id}-{name[-100:]}"


def part_of(target: Path) -> Path:
    return target.with_name(f"{target.name}.part")


def add(url: str) -> None:
    (folder := Path("downloads").resolve()).mkdir(exist_ok=True)
    download.using(key=url[-500:], on_duplicate="keep").enqueue(url, folder)


def move_to_front(job: Job) -> None:
    highest = max(each.priority for each in lq.jobs(task=download, order="next"))
    job.update(priority=highest + 1)


class Window(tkinter.Tk):
    def __init__(self) -> None:
        super().__init__()
        self.title("Downloads")
        self.protocol("WM_DELETE_WINDOW", self.quit)
        self.table = ttk.Treeview(self, columns=("URL", "State", "Done"), show="headings")
        for column in self.table["columns"]:
            self.table.heading(column, text=column)
        self.table.pack(fill="both", expand=True)
        self.buttons = {
            "Add": ttk.Button(command=self.ask),
            "Pause": ttk.Button(command=lambda: self.act(Job.pause)),
            "Resume": ttk.Button(command=lambda: self.act(Job.resume)),
            "Do first": ttk.Button(command=lambda: self.act(move_to_front)),
            "Cancel": ttk.Button(command=lambda: self.act(Job.cancel)),
        }
        for text, button in self.buttons.items():
            button["text"] = text
            button.pack(side="left", padx=4, pady=4)
        # The setting is stored with the queue, and wins over the 2 above at the next start too.
        self.at_once = ttk.Combobox(values=[*range(1, 9)], state="readonly", width=3)
        self.at_once.set(next(each.concurrency for each in lq.limits() if each.name == "downloads"))
        self.at_once.bind(
            "<<ComboboxSelected>>", lambda _: downloads.set(concurrency=int(self.at_once.get()))
        )
        self.at_once.pack(side="right", padx=4)
        ttk.Label(text="At once:").pack(side="right")
        # A watch blocks, so it has a thread. Tk may only be touched from this one.
        self.lists: queue.SimpleQueue[list[JobInfo]] = queue.SimpleQueue()
        threading.Thread(target=self.watch, daemon=True).start()
        self.poll()

    def watch(self) -> None:
        for jobs in lq.watch(task=download, order="next"):
            self.lists.put(jobs)

    def poll(self) -> None:
        while not self.lists.empty():
            self.show(self.lists.get())
        self.after(50, self.poll)

    def show(self, jobs: list[JobInfo]) -> None:
        for job in jobs:
            url, folder = job.arguments["url"], Path(job.arguments["folder"])
            reason = f": {job.error.message}" if job.state == "dead" else ""
            done = f"{job.progress.done / PIECE:.0f} MiB" if job.progress else ""
            if not self.table.exists(job.id):
                self.table.insert("", "end", job.id)
            self.table.item(job.id, values=(url, f"{job.state}{reason}", done))
            if job.state == "cancelled":
                part_of(target_of(job.id, url, folder)).unlink(missing_ok=True)
        self.table.set_children("", *(job.id for job in jobs))

    def ask(self) -> None:
        if url := simpledialog.askstring("Add", "URL:"):
            add(url.strip())

    def act(self, action: Callable[[Job], object]) -> None:
        for row in self.table.selection():
            action(lq.job(int(row)))


def start(urls: list[str]) -> Window:
    lq.open(user_state_path("litequeue-downloads") / "jobs.db")
    for url in urls:
        add(url)
    lq.start()
    window = Window()
    signal.signal(signal.SIGTERM, lambda *_: window.after(0, window.quit))  # As at a logout.
    return window


def run(window: Window) -> None:
    window.mainloop()
    window.destroy()
    lq.stop(interrupt=True, timeout=1)
    lq.close()


if __name__ == "__main__":
    run(start(sys.argv[1:]))
