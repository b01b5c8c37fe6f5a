"""Triggers that copy what is pruned into tables of ours, so that every job can still be judged."""

from tests.torture import outside

#: What the checker reads of a job, and of an attempt.
JOB = (
    "id, lane, stage, attempt, result, started_at, holder, arguments, enqueued_at, finished_at, "
    'parent, "key", sequence'
)
ATTEMPT = "job, number, outcome, started_at"


def _old(columns):
    return ", ".join(f"OLD.{column}" for column in columns.split(", "))


def install(database):
    sqlite = outside.is_sqlite(database)
    # Seconds, by the real clock.
    now = (
        "(julianday('now') - 2440587.5) * 86400"
        if sqlite
        else "extract(epoch FROM clock_timestamp())"
    )
    job_is_there = "EXISTS (SELECT 1 FROM litequeue_jobs WHERE id = OLD.job)"
    # For each table of ours: whose deleted rows it gets, its columns, and which rows.
    copies = {
        "jobs": ("jobs", f"{JOB}, CAST(0 AS FLOAT) AS pruned_at", f"SELECT {_old(JOB)}, {now}"),
        "attempts": ("attempts", ATTEMPT, f"SELECT {_old(ATTEMPT)} WHERE NOT {job_is_there}"),
        # A job that is replaced loses its history too, but keeps its row.
        "replaced": ("attempts", ATTEMPT, f"SELECT {_old(ATTEMPT)} WHERE {job_is_there}"),
    }
    with outside.connect(database) as connection:
        for name, (table, columns, row) in copies.items():
            ours, theirs = f"torture_{name}", f"litequeue_{table}"
            connection.execute(f"CREATE TABLE {ours} AS SELECT {columns} FROM {theirs} LIMIT 0")
            action = f"BEGIN INSERT INTO {ours} {row}; END"
            if not sqlite:
                connection.execute(
                    f"CREATE FUNCTION {ours}() RETURNS trigger LANGUAGE plpgsql AS "
                    f"$$ BEGIN INSERT INTO {ours} {row}; RETURN NULL; END $$"
                )
                action = f"EXECUTE FUNCTION {ours}()"
            connection.execute(
                f"CREATE TRIGGER {ours}_copy AFTER DELETE ON {theirs} FOR EACH ROW {action}"
            )
        connection.commit()
