"""A slow, fussy server on which to try the download manager in desktop.py.

    python examples/file_server.py

Any path, such as http://127.0.0.1:8642/film.bin, is a file of 20 MiB that takes ten seconds. It
serves ranges, and answers every fourth request with 429 Too Many Requests.
"""

import itertools
import random
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PIECE = 1 << 20


class FileServer(ThreadingHTTPServer):
    size, version, retry_after = 20 * PIECE, '"1"', 3

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port), Request)
        self.numbers = itertools.count(1)

    def content(self, path: str) -> bytes:
        return random.Random(path + self.version).randbytes(self.size)

    def refuses(self, path: str, offset: int) -> bool:
        return next(self.numbers) % 4 == 0

    def dawdle(self, path: str, offset: int) -> None:
        time.sleep(0.5)


class Request(BaseHTTPRequestHandler):
    server: FileServer

    def do_GET(self) -> None:
        server, start = self.server, 0
        if self.headers["If-Range"] == server.version:
            start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        if server.refuses(self.path, start):
            self.begin(429, {"Retry-After": server.retry_after})
            return
        headers = {"ETag": server.version, "Content-Length": server.size - start}
        if start:
            headers["Content-Range"] = f"bytes {start}-{server.size - 1}/{server.size}"
        self.begin(206 if start else 200, headers)
        content = server.content(self.path)
        with suppress(ConnectionError):  # A download that is paused hangs up.
            for offset in range(start, server.size, PIECE):
                server.dawdle(self.path, offset)
                self.wfile.write(content[offset : offset + PIECE])

    def begin(self, status: int, headers: dict[str, object]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        FileServer(8642).serve_forever()
