CREATE TABLE public.litequeue_activity (
    minute bigint NOT NULL,
    lane bigint NOT NULL,
    shard bigint NOT NULL,
    succeeded bigint DEFAULT 0 NOT NULL,
    failed bigint DEFAULT 0 NOT NULL,
    sum_wait bigint DEFAULT 0 NOT NULL,
    max_wait bigint DEFAULT 0 NOT NULL,
    sum_run bigint DEFAULT 0 NOT NULL,
    max_run bigint DEFAULT 0 NOT NULL
);
CREATE TABLE public.litequeue_answers (
    job bigint NOT NULL,
    key text NOT NULL,
    enqueued_at bigint NOT NULL,
    deadline bigint,
    wake_at bigint,
    status bigint DEFAULT 0 NOT NULL,
    value text,
    reached_at bigint DEFAULT 0 NOT NULL,
    next_step bigint DEFAULT 0 NOT NULL
);
CREATE TABLE public.litequeue_attempts (
    job bigint NOT NULL,
    number bigint NOT NULL,
    started_at bigint NOT NULL,
    finished_at bigint NOT NULL,
    outcome text NOT NULL,
    error text,
    worker text
);
CREATE TABLE public.litequeue_cancelled_families (
    parent bigint NOT NULL,
    next_job bigint DEFAULT 0 NOT NULL,
    last_job bigint DEFAULT 0 NOT NULL
);
CREATE TABLE public.litequeue_cascades (
    blocker bigint NOT NULL,
    fate bigint DEFAULT 0 NOT NULL,
    next_job bigint DEFAULT 0 NOT NULL
);
CREATE TABLE public.litequeue_counters (
    lane bigint NOT NULL,
    counter bigint NOT NULL,
    shard bigint NOT NULL,
    n bigint DEFAULT 0 NOT NULL
);
CREATE TABLE public.litequeue_gates (
    limit_key text NOT NULL,
    lane bigint NOT NULL,
    opens_at bigint
);
CREATE TABLE public.litequeue_jobs (
    id bigint NOT NULL,
    lane bigint NOT NULL,
    stage bigint NOT NULL,
    rank bigint DEFAULT 0 NOT NULL,
    due_at bigint NOT NULL,
    holder bigint,
    token bigint,
    expires_at bigint,
    key text,
    limit_key text,
    schedule text,
    schedule_namespace text,
    attempt bigint DEFAULT 0 NOT NULL,
    failures bigint DEFAULT 0 NOT NULL,
    crashes bigint DEFAULT 0 NOT NULL,
    cancel_requested bigint DEFAULT 0 NOT NULL,
    retries bigint,
    timeout bigint,
    enqueued_at bigint NOT NULL,
    first_due_at bigint,
    started_at bigint,
    finished_at bigint,
    payload_size bigint,
    arguments text NOT NULL,
    on_dead text,
    progress text,
    error text,
    result text,
    call_note text,
    parent bigint,
    sequence text,
    meta text,
    sequence_hash bigint,
    place bigint,
    waited_in bigint,
    suspension text
);
CREATE SEQUENCE public.litequeue_jobs_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.litequeue_jobs_id_seq OWNED BY public.litequeue_jobs.id;
CREATE TABLE public.litequeue_lanes (
    id bigint NOT NULL,
    namespace text NOT NULL,
    queue text NOT NULL,
    task text NOT NULL,
    keyed bigint DEFAULT 0 NOT NULL
);
CREATE SEQUENCE public.litequeue_lanes_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.litequeue_lanes_id_seq OWNED BY public.litequeue_lanes.id;
CREATE TABLE public.litequeue_leftovers (
    job bigint NOT NULL
);
CREATE TABLE public.litequeue_logs (
    job bigint NOT NULL,
    end_byte bigint NOT NULL,
    end_line bigint NOT NULL,
    lines text NOT NULL
);
CREATE TABLE public.litequeue_messages (
    job bigint NOT NULL,
    name text NOT NULL,
    number bigint NOT NULL,
    id bigint NOT NULL,
    sent_at bigint NOT NULL,
    unchecked bigint DEFAULT 0 NOT NULL,
    value text NOT NULL
);
CREATE TABLE public.litequeue_meta (
    name text NOT NULL,
    value bigint NOT NULL
);
CREATE TABLE public.litequeue_migrations (
    number bigint NOT NULL
);
CREATE TABLE public.litequeue_needs (
    job bigint NOT NULL,
    needed bigint NOT NULL
);
CREATE TABLE public.litequeue_pauses (
    namespace text NOT NULL,
    queue text NOT NULL
);
CREATE TABLE public.litequeue_payloads (
    job bigint NOT NULL,
    arguments text NOT NULL
);
CREATE TABLE public.litequeue_schedules (
    namespace text NOT NULL,
    name text NOT NULL,
    task text NOT NULL,
    rule text NOT NULL,
    rule_text text NOT NULL,
    tz text,
    job text NOT NULL,
    missed text NOT NULL,
    overlap text NOT NULL,
    declared bigint DEFAULT 0 NOT NULL,
    paused bigint DEFAULT 0 NOT NULL,
    revision bigint DEFAULT 0 NOT NULL,
    anchor bigint DEFAULT 0 NOT NULL,
    "position" bigint DEFAULT 0 NOT NULL,
    next_at bigint,
    last_at bigint,
    last_job bigint,
    missed_count bigint DEFAULT 0 NOT NULL,
    skipped_count bigint DEFAULT 0 NOT NULL,
    jitter bigint DEFAULT 0 NOT NULL,
    skipped_at bigint,
    missed_at bigint
);
CREATE TABLE public.litequeue_starts (
    job bigint NOT NULL,
    token bigint NOT NULL,
    task text NOT NULL,
    limit_key text NOT NULL,
    at bigint NOT NULL,
    kept_until bigint
);
CREATE TABLE public.litequeue_steps (
    job bigint NOT NULL,
    name text NOT NULL,
    "position" bigint NOT NULL,
    result text NOT NULL,
    finished_at bigint
);
CREATE TABLE public.litequeue_uniques (
    digest text NOT NULL,
    job bigint DEFAULT 0 NOT NULL,
    until bigint DEFAULT 0 NOT NULL
);
CREATE TABLE public.litequeue_waits (
    job bigint NOT NULL,
    blocker bigint NOT NULL,
    needs_success bigint NOT NULL,
    unchecked bigint DEFAULT 0 NOT NULL,
    kind bigint DEFAULT 0 NOT NULL
);
CREATE TABLE public.litequeue_workers (
    id bigint NOT NULL,
    beat bigint DEFAULT 0 NOT NULL,
    stall_timeout bigint,
    profile text NOT NULL
);
ALTER TABLE ONLY public.litequeue_jobs ALTER COLUMN id SET DEFAULT nextval('public.litequeue_jobs_id_seq'::regclass);
ALTER TABLE ONLY public.litequeue_lanes ALTER COLUMN id SET DEFAULT nextval('public.litequeue_lanes_id_seq'::regclass);
INSERT INTO public.litequeue_activity VALUES (1798204560000000, 1, 0, 1, 0, 131937, 131937, 213, 213);
INSERT INTO public.litequeue_activity VALUES (1798204560000000, 2, 0, 0, 1, 125358, 125358, 1392, 1392);
INSERT INTO public.litequeue_activity VALUES (1798204560000000, 6, 0, 1, 0, 11285, 11285, 145, 145);
INSERT INTO public.litequeue_activity VALUES (1798698960000000, 7, 9744, 1, 2, 191160, 152763, 450, 297);
INSERT INTO public.litequeue_answers VALUES (15, 'time:0:rest', 1798698989685614, 1798702589853727, NULL, 0, NULL, 1798698989853892, 0);
INSERT INTO public.litequeue_answers VALUES (14, 'jobs:0:997b69fed31304e29beaf757fcc3a13d', 1798698989684411, NULL, NULL, 1, '{"17":[5,1798698989866022,{"type":"ValueError","message":"torn","traceback":"","module":"builtins"}]}', 1798698989847782, 1);
INSERT INTO public.litequeue_answers VALUES (14, 'message:0:word', 1798698989684411, NULL, NULL, 1, '"taken"', 1798698989882533, 1);
INSERT INTO public.litequeue_answers VALUES (14, 'jobs:0:525ec3b5ad9afc0f09a5f7e0eb865e97', 1798698989684411, 4909098989884322, 4909098989884322, 0, NULL, 1798698989885599, 1);
INSERT INTO public.litequeue_attempts VALUES (2, 1, 1798204613772004, 1798204613773396, 'failed', '{"type":"ValueError","message":"broken","traceback":"Traceback (most recent call last):\n  File \"/srv/sample/litequeue/worker/runner.py\", line 60, in _run\n    value = self._call(run) if run.info is None else self._call_wrapped(run)\n            ^^^^^^^^^^^^^^^\n  File \"/srv/sample/litequeue/worker/runner.py\", line 97, in _call\n    value = handler.function(*args, **kwargs)\n            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/srv/sample/tests/release/format1.py\", line 38, in flaky\n    raise ValueError(\"broken\")\nValueError: broken\n"}', NULL);
INSERT INTO public.litequeue_attempts VALUES (12, 1, 1798698989830961, 1798698989831258, 'failed', '{"type":"ValueError","message":"torn","traceback":"Traceback (most recent call last):\n  File \"/srv/sample/tests/release/format2.py\", line 24, in page\n    raise ValueError(\"torn\")\nValueError: torn\n","module":"builtins"}', 'vm:9716');
INSERT INTO public.litequeue_attempts VALUES (17, 1, 1798698989865953, 1798698989866022, 'failed', '{"type":"ValueError","message":"torn","traceback":"Traceback (most recent call last):\n  File \"/srv/sample/tests/release/format2.py\", line 24, in page\n    raise ValueError(\"torn\")\nValueError: torn\n","module":"builtins"}', 'vm:9716');
INSERT INTO public.litequeue_attempts VALUES (4, 1, 1798204613755160, 1798698994552537, 'crashed', '{"type":"Crash","message":"Its worker''s process ended while it ran.","traceback":"","module":null}', 'vm:29882');
INSERT INTO public.litequeue_counters VALUES (1, 0, 0, 0);
INSERT INTO public.litequeue_counters VALUES (1, 1, 0, 0);
INSERT INTO public.litequeue_counters VALUES (1, 2, 0, 1);
INSERT INTO public.litequeue_counters VALUES (1, 4, 0, 1);
INSERT INTO public.litequeue_counters VALUES (1, 6, 0, 1);
INSERT INTO public.litequeue_counters VALUES (1, 7, 0, 1);
INSERT INTO public.litequeue_counters VALUES (1, 106, 0, 1);
INSERT INTO public.litequeue_counters VALUES (1, 107, 0, 1);
INSERT INTO public.litequeue_counters VALUES (2, 0, 0, 0);
INSERT INTO public.litequeue_counters VALUES (2, 1, 0, 0);
INSERT INTO public.litequeue_counters VALUES (2, 5, 0, 1);
INSERT INTO public.litequeue_counters VALUES (2, 101, 0, 1);
INSERT INTO public.litequeue_counters VALUES (2, 105, 0, 1);
INSERT INTO public.litequeue_counters VALUES (3, 0, 0, 0);
INSERT INTO public.litequeue_counters VALUES (3, 1, 0, 1);
INSERT INTO public.litequeue_counters VALUES (3, 3, 0, 1);
INSERT INTO public.litequeue_counters VALUES (4, 0, 0, 2);
INSERT INTO public.litequeue_counters VALUES (5, 0, 0, 1);
INSERT INTO public.litequeue_counters VALUES (6, 1, 0, 0);
INSERT INTO public.litequeue_counters VALUES (6, 6, 0, 1);
INSERT INTO public.litequeue_counters VALUES (6, 106, 0, 1);
INSERT INTO public.litequeue_counters VALUES (7, 4, 9745, 1);
INSERT INTO public.litequeue_counters VALUES (8, 0, 9745, 1);
INSERT INTO public.litequeue_counters VALUES (9, 0, 9745, 1);
INSERT INTO public.litequeue_counters VALUES (4, 0, 9744, -1);
INSERT INTO public.litequeue_counters VALUES (4, 7, 9744, 1);
INSERT INTO public.litequeue_counters VALUES (4, 107, 9744, 1);
INSERT INTO public.litequeue_counters VALUES (1, 2, 9744, -1);
INSERT INTO public.litequeue_counters VALUES (1, 0, 9744, 1);
INSERT INTO public.litequeue_counters VALUES (8, 0, 9744, -1);
INSERT INTO public.litequeue_counters VALUES (7, 0, 9745, 3);
INSERT INTO public.litequeue_counters VALUES (9, 0, 9744, -1);
INSERT INTO public.litequeue_counters VALUES (9, 1, 9744, 0);
INSERT INTO public.litequeue_counters VALUES (9, 2, 9744, 1);
INSERT INTO public.litequeue_counters VALUES (7, 6, 9744, 1);
INSERT INTO public.litequeue_counters VALUES (7, 106, 9744, 1);
INSERT INTO public.litequeue_counters VALUES (7, 0, 9744, -3);
INSERT INTO public.litequeue_counters VALUES (7, 1, 9744, 0);
INSERT INTO public.litequeue_counters VALUES (7, 5, 9744, 2);
INSERT INTO public.litequeue_counters VALUES (7, 105, 9744, 2);
INSERT INTO public.litequeue_counters VALUES (7, 101, 9744, 2);
INSERT INTO public.litequeue_counters VALUES (8, 1, 9744, 0);
INSERT INTO public.litequeue_counters VALUES (8, 4, 9744, 1);
INSERT INTO public.litequeue_counters VALUES (3, 1, 9744, -1);
INSERT INTO public.litequeue_counters VALUES (3, 0, 9744, 1);
INSERT INTO public.litequeue_gates VALUES ('k', 3, 0);
INSERT INTO public.litequeue_jobs VALUES (1, 1, 6, 0, 1798204613639824, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 0, 0, 0, NULL, NULL, 1798204613639824, NULL, 1798204613771761, 1798204613771974, NULL, '{"text":"done","at":"2026-01-02T03:04:05Z","price":"1.50"}', NULL, NULL, NULL, '"done 2026 1.50"', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.litequeue_jobs VALUES (2, 2, 5, 0, 1798204613646646, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 1, 0, 0, NULL, NULL, 1798204613646646, 1798204613646646, 1798204613772004, 1798204613773396, NULL, '{}', '{"options":{"task":"mourn"},"parameter":"job_id"}', NULL, '{"type":"ValueError","message":"broken","traceback":"Traceback (most recent call last):\n  File \"/srv/sample/litequeue/worker/runner.py\", line 60, in _run\n    value = self._call(run) if run.info is None else self._call_wrapped(run)\n            ^^^^^^^^^^^^^^^\n  File \"/srv/sample/litequeue/worker/runner.py\", line 97, in _call\n    value = handler.function(*args, **kwargs)\n            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/srv/sample/tests/release/format1.py\", line 38, in flaky\n    raise ValueError(\"broken\")\nValueError: broken\n"}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.litequeue_jobs VALUES (3, 1, 7, 0, 1798204613648958, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798204613648958, NULL, NULL, 1798204613649600, NULL, '{"text":"unwanted"}', NULL, NULL, '{"type":"Cancelled","message":"Cancelled on request.","traceback":""}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.litequeue_jobs VALUES (5, 3, 3, 0, 1798204613708410, NULL, NULL, NULL, NULL, 'k', NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798204613708410, NULL, NULL, NULL, NULL, '{}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.litequeue_jobs VALUES (6, 1, 4, 0, 1798204613709401, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798204613709401, NULL, NULL, NULL, NULL, '{"text":"after"}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.litequeue_jobs VALUES (8, 4, 0, -50, 1798204613715954, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798204613715954, NULL, NULL, NULL, 2011, '', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.litequeue_jobs VALUES (9, 5, 0, 0, 1798204613718704, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798204613718704, NULL, NULL, NULL, NULL, '{"fails_again":true}', '{"options":{"task":"mourn"},"parameter":"job_id"}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.litequeue_jobs VALUES (11, 6, 6, 0, 1798204613785774, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 0, 0, 0, NULL, NULL, 1798204613785774, NULL, 1798204613797059, 1798204613797204, NULL, '{"job_id":2}', NULL, NULL, NULL, '2', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.litequeue_jobs VALUES (13, 7, 4, 0, 1798698989682051, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798698989682051, NULL, NULL, NULL, NULL, '{"number":3}', NULL, NULL, NULL, NULL, NULL, NULL, 's', NULL, -5644549453299303698, 1, NULL, NULL);
INSERT INTO public.litequeue_jobs VALUES (10, 4, 7, 0, 1798204613719551, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798204613719551, NULL, NULL, 1798698989803229, NULL, '{"text":"stale"}', NULL, NULL, '{"type":"Cancelled","message":"It expired: it did not start within its `expires`.","traceback":"","module":null}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.litequeue_jobs VALUES (7, 1, 0, 0, 1798208213711914, NULL, NULL, NULL, 'later', NULL, NULL, NULL, 0, 0, 0, 0, 1, 60000000, 1798204613711914, NULL, NULL, NULL, NULL, '{"text":"later"}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.litequeue_jobs VALUES (12, 7, 5, 0, 1798698989678198, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 1, 0, 0, NULL, NULL, 1798698989678198, 1798698989678198, 1798698989830961, 1798698989831258, NULL, '{"number":2}', NULL, NULL, '{"type":"ValueError","message":"torn","traceback":"Traceback (most recent call last):\n  File \"/srv/sample/tests/release/format2.py\", line 24, in page\n    raise ValueError(\"torn\")\nValueError: torn\n","module":"builtins"}', NULL, NULL, NULL, 's', NULL, -5644549453299303698, 0, NULL, NULL);
INSERT INTO public.litequeue_jobs VALUES (17, 7, 5, 0, 1798698989842709, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 1, 0, 0, NULL, NULL, 1798698989842709, 1798698989842709, 1798698989865953, 1798698989866022, NULL, '{"number":2}', NULL, NULL, '{"type":"ValueError","message":"torn","traceback":"Traceback (most recent call last):\n  File \"/srv/sample/tests/release/format2.py\", line 24, in page\n    raise ValueError(\"torn\")\nValueError: torn\n","module":"builtins"}', NULL, NULL, 14, NULL, '{"tenant":"é"}', NULL, NULL, NULL, NULL);
INSERT INTO public.litequeue_jobs VALUES (15, 9, 2, 0, 1798702589853727, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798698989685614, 1798698989685614, 1798698989853595, NULL, NULL, '{}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 'time:0:rest');
INSERT INTO public.litequeue_jobs VALUES (16, 7, 6, 0, 1798698989842709, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 0, 0, 0, NULL, NULL, 1798698989842709, NULL, 1798698989857862, 1798698989857946, NULL, '{"number":1}', NULL, NULL, NULL, '"page 1"', NULL, 14, NULL, '{"tenant":"é"}', NULL, NULL, NULL, NULL);
INSERT INTO public.litequeue_jobs VALUES (14, 8, 4, 0, 1798698989888072, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798698989684411, 1798698989684411, 1798698989872713, NULL, NULL, '{"blocker":13}', NULL, '{"done":0,"total":1,"message":null}', NULL, NULL, NULL, NULL, NULL, '{"tenant":"é"}', NULL, NULL, 1, 'jobs:0:525ec3b5ad9afc0f09a5f7e0eb865e97');
INSERT INTO public.litequeue_jobs VALUES (4, 3, 0, 0, 1798204613705621, NULL, NULL, NULL, NULL, 'k', NULL, NULL, 1, 0, 1, 0, NULL, NULL, 1798204613705621, 1798204613705621, 1798204613755160, NULL, NULL, '{}', NULL, '{"done":1,"total":2,"message":"half"}', '{"type":"Crash","message":"Its worker''s process ended while it ran.","traceback":"","module":null}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.litequeue_lanes VALUES (1, 'default', 'default', 'echo', 0);
INSERT INTO public.litequeue_lanes VALUES (2, 'default', 'default', 'flaky', 0);
INSERT INTO public.litequeue_lanes VALUES (3, 'default', 'default', 'long', 1);
INSERT INTO public.litequeue_lanes VALUES (4, 'other', 'paused', 'echo', 0);
INSERT INTO public.litequeue_lanes VALUES (5, 'other', 'paused', 'flaky', 0);
INSERT INTO public.litequeue_lanes VALUES (6, 'default', 'default', 'mourn', 0);
INSERT INTO public.litequeue_lanes VALUES (7, 'books', 'default', 'page', 0);
INSERT INTO public.litequeue_lanes VALUES (8, 'books', 'default', 'book', 0);
INSERT INTO public.litequeue_lanes VALUES (9, 'books', 'default', 'nap', 0);
INSERT INTO public.litequeue_logs VALUES (12, 32, 1, '[[1798698989831229,1,"WARNING","Reading page 2."]]');
INSERT INTO public.litequeue_logs VALUES (16, 32, 1, '[[1798698989857922,1,"WARNING","Reading page 1."]]');
INSERT INTO public.litequeue_logs VALUES (17, 32, 1, '[[1798698989866006,1,"WARNING","Reading page 2."]]');
INSERT INTO public.litequeue_messages VALUES (14, 'word', 1, 2942608247884381032, 1798698989689470, 0, '"kept"');
INSERT INTO public.litequeue_meta VALUES ('format', 1);
INSERT INTO public.litequeue_meta VALUES ('schedules', 2);
INSERT INTO public.litequeue_migrations VALUES (2);
INSERT INTO public.litequeue_needs VALUES (14, 13);
INSERT INTO public.litequeue_pauses VALUES ('other', 'paused');
INSERT INTO public.litequeue_payloads VALUES (8, '{"text":"éééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééé"}');
INSERT INTO public.litequeue_schedules VALUES ('default', 'stored', 'echo', '{"kind":"interval","period":21600000000}', 'every 6h', NULL, '{"options":{"task":"echo","schedule":"stored"},"arguments":"{\"text\":\"tick\"}","fingerprint":null}', 'once', 'skip', 0, 0, 1, 1798204613721758, 1798204613721758, 1798226213721758, NULL, NULL, 0, 0, 0, NULL, NULL);
INSERT INTO public.litequeue_schedules VALUES ('default', 'nightly', 'nightly', '{"kind":"cron","expr":"30 2 * * *","tz":"Europe/Berlin"}', '30 2 * * *', 'Europe/Berlin', '{"options":{"task":"nightly","schedule":"nightly"},"arguments":"{}","fingerprint":null}', 'once', 'skip', 1, 0, 2, 1798204613750647, 1798204613750647, 1798248600000000, NULL, NULL, 0, 0, 0, NULL, NULL);
INSERT INTO public.litequeue_starts VALUES (4, 240561597441966273, 'long', 'k', 1798204613793433, NULL);
INSERT INTO public.litequeue_starts VALUES (12, 532336744661216409, 'page', '', 1798698989831258, 1799303789803229);
INSERT INTO public.litequeue_starts VALUES (16, 2757641095098146575, 'page', '', 1798698989857946, 1799303789855189);
INSERT INTO public.litequeue_starts VALUES (17, 4598193028025060515, 'page', '', 1798698989866022, 1799303789858774);
INSERT INTO public.litequeue_steps VALUES (4, 'first', 0, '"old"', NULL);
INSERT INTO public.litequeue_steps VALUES (14, 'pages', 0, '{"spawned":[16,17]}', 1798698989842709);
INSERT INTO public.litequeue_uniques VALUES ('b3c28ac9546073bc5b266754f62a307e', 1, 4908604613639824);
INSERT INTO public.litequeue_uniques VALUES ('6652a6b3200d836dbe09b3739cf19677', 0, 0);
INSERT INTO public.litequeue_waits VALUES (6, 4, 1, 0, 0);
INSERT INTO public.litequeue_waits VALUES (13, 12, 0, 0, 2);
INSERT INTO public.litequeue_waits VALUES (14, 13, 0, 0, 1);
INSERT INTO public.litequeue_workers VALUES (837222613882244, 0, 60000000, '{"host":"vm","pid":29882,"threads":8,"started_at":1798204613725599,"namespace":null,"queues":null,"tasks":["nightly","long","echo","mourn","flaky"],"limited":["long"]}');
SELECT pg_catalog.setval('public.litequeue_jobs_id_seq', 17, true);
SELECT pg_catalog.setval('public.litequeue_lanes_id_seq', 9, true);
ALTER TABLE ONLY public.litequeue_activity
    ADD CONSTRAINT litequeue_activity_pkey PRIMARY KEY (minute, lane, shard);
ALTER TABLE ONLY public.litequeue_answers
    ADD CONSTRAINT litequeue_answers_pkey PRIMARY KEY (job, key);
ALTER TABLE ONLY public.litequeue_attempts
    ADD CONSTRAINT litequeue_attempts_pkey PRIMARY KEY (job, number);
ALTER TABLE ONLY public.litequeue_cancelled_families
    ADD CONSTRAINT litequeue_cancelled_families_pkey PRIMARY KEY (parent);
ALTER TABLE ONLY public.litequeue_cascades
    ADD CONSTRAINT litequeue_cascades_pkey PRIMARY KEY (blocker);
ALTER TABLE ONLY public.litequeue_counters
    ADD CONSTRAINT litequeue_counters_pkey PRIMARY KEY (lane, counter, shard);
ALTER TABLE ONLY public.litequeue_gates
    ADD CONSTRAINT litequeue_gates_pkey PRIMARY KEY (limit_key, lane);
ALTER TABLE ONLY public.litequeue_jobs
    ADD CONSTRAINT litequeue_jobs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.litequeue_lanes
    ADD CONSTRAINT litequeue_lanes_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.litequeue_leftovers
    ADD CONSTRAINT litequeue_leftovers_pkey PRIMARY KEY (job);
ALTER TABLE ONLY public.litequeue_logs
    ADD CONSTRAINT litequeue_logs_pkey PRIMARY KEY (job, end_byte);
ALTER TABLE ONLY public.litequeue_messages
    ADD CONSTRAINT litequeue_messages_pkey PRIMARY KEY (job, name, number, id);
ALTER TABLE ONLY public.litequeue_meta
    ADD CONSTRAINT litequeue_meta_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.litequeue_migrations
    ADD CONSTRAINT litequeue_migrations_pkey PRIMARY KEY (number);
ALTER TABLE ONLY public.litequeue_needs
    ADD CONSTRAINT litequeue_needs_pkey PRIMARY KEY (job, needed);
ALTER TABLE ONLY public.litequeue_pauses
    ADD CONSTRAINT litequeue_pauses_pkey PRIMARY KEY (namespace, queue);
ALTER TABLE ONLY public.litequeue_payloads
    ADD CONSTRAINT litequeue_payloads_pkey PRIMARY KEY (job);
ALTER TABLE ONLY public.litequeue_schedules
    ADD CONSTRAINT litequeue_schedules_pkey PRIMARY KEY (namespace, name);
ALTER TABLE ONLY public.litequeue_starts
    ADD CONSTRAINT litequeue_starts_pkey PRIMARY KEY (job, token);
ALTER TABLE ONLY public.litequeue_steps
    ADD CONSTRAINT litequeue_steps_pkey PRIMARY KEY (job, name);
ALTER TABLE ONLY public.litequeue_uniques
    ADD CONSTRAINT litequeue_uniques_pkey PRIMARY KEY (digest);
ALTER TABLE ONLY public.litequeue_waits
    ADD CONSTRAINT litequeue_waits_pkey PRIMARY KEY (job, blocker, needs_success);
ALTER TABLE ONLY public.litequeue_workers
    ADD CONSTRAINT litequeue_workers_pkey PRIMARY KEY (id);
CREATE INDEX litequeue_answers_waking ON public.litequeue_answers USING btree (wake_at) WHERE (wake_at IS NOT NULL);
CREATE INDEX litequeue_gates_next ON public.litequeue_gates USING btree (opens_at);
CREATE INDEX litequeue_gates_opening ON public.litequeue_gates USING btree (lane, opens_at);
CREATE INDEX litequeue_jobs_children ON public.litequeue_jobs USING btree (parent, id) WHERE (parent IS NOT NULL);
CREATE INDEX litequeue_jobs_expiring ON public.litequeue_jobs USING btree (expires_at) WHERE (expires_at IS NOT NULL);
CREATE INDEX litequeue_jobs_held ON public.litequeue_jobs USING btree (holder) WHERE (holder IS NOT NULL);
CREATE INDEX litequeue_jobs_in_sequence ON public.litequeue_jobs USING btree (sequence_hash, place, id) WHERE ((sequence_hash IS NOT NULL) AND (((stage + 0) <= 5) OR ((holder + 0) IS NOT NULL)));
CREATE INDEX litequeue_jobs_key_users ON public.litequeue_jobs USING btree (key, lane) WHERE ((key IS NOT NULL) AND (((stage + 0) < 5) OR ((holder + 0) IS NOT NULL)));
CREATE INDEX litequeue_jobs_keyed ON public.litequeue_jobs USING btree (key, stage) WHERE (key IS NOT NULL);
CREATE INDEX litequeue_jobs_listed ON public.litequeue_jobs USING btree (lane, stage, id) WHERE ((stage + 0) > 1);
CREATE INDEX litequeue_jobs_parked ON public.litequeue_jobs USING btree (lane, limit_key, rank, due_at, id) WHERE (stage = 3);
CREATE INDEX litequeue_jobs_prunable ON public.litequeue_jobs USING btree (lane, finished_at) WHERE (stage > 5);
CREATE INDEX litequeue_jobs_ready ON public.litequeue_jobs USING btree (lane, rank, due_at, id) WHERE (stage = 0);
CREATE INDEX litequeue_jobs_runs ON public.litequeue_jobs USING btree (stage, schedule, schedule_namespace, id) WHERE (schedule IS NOT NULL);
CREATE INDEX litequeue_jobs_scheduled ON public.litequeue_jobs USING btree (due_at, lane) WHERE (stage = 2);
CREATE INDEX litequeue_jobs_sequence ON public.litequeue_jobs USING btree (sequence, id) WHERE (sequence IS NOT NULL);
CREATE INDEX litequeue_lanes_keyed ON public.litequeue_lanes USING btree (id) WHERE (keyed = 1);
CREATE UNIQUE INDEX litequeue_lanes_name ON public.litequeue_lanes USING btree (namespace, queue, task, keyed);
CREATE INDEX litequeue_lanes_task ON public.litequeue_lanes USING btree (task, keyed);
CREATE INDEX litequeue_messages_unchecked ON public.litequeue_messages USING btree (unchecked) WHERE (unchecked = 1);
CREATE INDEX litequeue_needs_needed ON public.litequeue_needs USING btree (needed);
CREATE INDEX litequeue_schedules_revision ON public.litequeue_schedules USING btree (revision);
CREATE INDEX litequeue_starts_age ON public.litequeue_starts USING btree (at);
CREATE INDEX litequeue_starts_window ON public.litequeue_starts USING btree (task, limit_key, at);
CREATE INDEX litequeue_uniques_age ON public.litequeue_uniques USING btree (until);
CREATE INDEX litequeue_waits_blocker ON public.litequeue_waits USING btree (blocker);
CREATE INDEX litequeue_waits_dependents ON public.litequeue_waits USING btree (blocker, needs_success, job);
CREATE INDEX litequeue_waits_unchecked ON public.litequeue_waits USING btree (unchecked) WHERE (unchecked = 1);
