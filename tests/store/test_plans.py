"""No statement may cost more as the backlog grows, which SQLite's plans show without timing."""

import importlib
import pkgutil
import re
import sqlite3
from contextlib import closing

import pytest

import litequeue.store
from litequeue.store import bulk, cascades, prune
from litequeue.store.engine.sql_text import SqlText
from litequeue.store.queries import search
from litequeue.store.queries.stats import INDEX_RANGES


def statements():
    for module in pkgutil.walk_packages(litequeue.store.__path__, "litequeue.store."):
        if not {"postgres", "admin", "schema"}.intersection(module.name.split(".")):
            for name, value in vars(importlib.import_module(module.name)).items():
                if isinstance(value, SqlText) and not name.endswith("_POSTGRES"):
                    yield f"{module.name.rpartition('.')[2]}.{name}", value
    for number, rows in enumerate((cascades._NEW_MESSAGES, cascades._NEW_DEPENDENCIES)):
        yield from {f"find unchecked {number}": rows.find, f"check {number}": rows.mark}.items()
    for number, pair in enumerate(prune._SIDE_ROWS):
        yield from zip(
            [f"find side rows {number}", f"delete side rows {number}"], pair, strict=True
        )


@pytest.fixture
def plan(lq, database):
    def explain(statement):
        text = statement.render("qmark", 2).text
        rows = connection.execute(f"EXPLAIN QUERY PLAN {text}", [1] * text.count("?"))
        return "\n".join(row[3] for row in rows)

    with closing(sqlite3.connect(database)) as connection:
        yield explain


@pytest.mark.only("sqlite")
def test_no_statement_scans_the_jobs_or_their_details(plan):
    plans = {name: plan(statement) for name, statement in statements()}
    assert len(plans) > 60
    scan = r"SCAN (TABLE )?litequeue_"
    scan += r"(jobs|payloads|attempts|journal|messages|kept_results|dependencies|bookmarks|starts"
    scan += r"|uniques)\b"
    assert {name: text for name, text in plans.items() if re.search(scan, text)} == {}
    # Whatever has a size in it must not be sorted, which would read every row's values.
    sized = [name for name, each in statements() if "AS BLOB" in each.render("qmark", 2).text]
    assert len(sized) > 6
    assert [name for name in sized if "TEMP B-TREE" in plans[name]] == []
    assert "litequeue_jobs USING INTEGER PRIMARY KEY" in plans["prune._STILL_OUTLIVED"]
    assert "litequeue_jobs_ready" in plans["claim._NEXT"]
    assert "TEMP B-TREE" not in plans["claim._NEXT"] + plans["claim._HEADS"]


@pytest.mark.only("sqlite")
def test_listing_and_purging_read_one_stage_of_one_lane_in_the_order_of_its_index(plan):
    for index_range in (index_range for index_range in INDEX_RANGES if index_range.by_id):
        listing = search._statement(
            search._newest_ids, index_range, ("lanes",), (index_range.state,)
        )
        for statement in listing, bulk._chunk_of(index_range):
            index = "paused" if index_range.stage.paused else "listed"
            assert f"litequeue_jobs_{index} (lane=? AND stage=?" in plan(statement)
            assert "TEMP B-TREE" not in plan(statement)
