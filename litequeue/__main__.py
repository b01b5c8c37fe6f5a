"""`python -m litequeue`."""

from litequeue.cli import main

if __name__ == "__main__":
    main(prog_name="litequeue")
