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
CREATE TABLE public.litequeue_attempts (
    job bigint NOT NULL,
    number bigint NOT NULL,
    started_at bigint NOT NULL,
    finished_at bigint NOT NULL,
    outcome text NOT NULL,
    error text,
    worker text
);
CREATE TABLE public.litequeue_bookmarks (
    work bigint NOT NULL,
    job bigint NOT NULL,
    next_job bigint DEFAULT 0 NOT NULL,
    last_job bigint DEFAULT 0 NOT NULL,
    fate bigint DEFAULT 0 NOT NULL
);
CREATE TABLE public.litequeue_counters (
    lane bigint NOT NULL,
    counter bigint NOT NULL,
    shard bigint NOT NULL,
    n bigint DEFAULT 0 NOT NULL
);
CREATE TABLE public.litequeue_dependencies (
    job bigint NOT NULL,
    blocker bigint NOT NULL,
    needs_success bigint NOT NULL,
    unchecked bigint DEFAULT 0 NOT NULL,
    kind bigint DEFAULT 0 NOT NULL
);
CREATE TABLE public.litequeue_holds (
    name text NOT NULL,
    limit_key text NOT NULL,
    until bigint DEFAULT 0 NOT NULL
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
    is_workflow bigint DEFAULT 0 NOT NULL,
    wait_kind text,
    wait_name text,
    wake_at bigint,
    retry_block text,
    paused_by bigint,
    expires_in bigint,
    first_enqueued_at bigint,
    nonce bigint DEFAULT ((random() * ('9000000000000000000'::numeric)::double precision))::bigint NOT NULL
);
CREATE SEQUENCE public.litequeue_jobs_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.litequeue_jobs_id_seq OWNED BY public.litequeue_jobs.id;
CREATE TABLE public.litequeue_journal (
    job bigint NOT NULL,
    kind text NOT NULL,
    name text NOT NULL,
    repeat bigint NOT NULL,
    at bigint,
    "position" bigint DEFAULT 0 NOT NULL,
    status text NOT NULL,
    deadline bigint,
    arguments text,
    code text,
    cleans_up bigint DEFAULT 0 NOT NULL,
    accepts text,
    value text
);
CREATE TABLE public.litequeue_kept_results (
    job bigint NOT NULL,
    result_of bigint NOT NULL
);
CREATE TABLE public.litequeue_lanes (
    id bigint NOT NULL,
    namespace text NOT NULL,
    queue text NOT NULL,
    task text NOT NULL,
    keyed bigint DEFAULT 0 NOT NULL,
    unmet text
);
CREATE SEQUENCE public.litequeue_lanes_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.litequeue_lanes_id_seq OWNED BY public.litequeue_lanes.id;
CREATE TABLE public.litequeue_limits (
    name text NOT NULL,
    concurrency bigint,
    rate_limit text,
    override text,
    held_until bigint DEFAULT 0 NOT NULL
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
CREATE TABLE public.litequeue_parked_keys (
    limit_key text NOT NULL,
    lane bigint NOT NULL,
    check_at bigint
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
    missed_at bigint,
    first text,
    since text,
    min_gap bigint,
    stale_after bigint,
    on_stale text,
    override text,
    owed text,
    ran_until bigint DEFAULT 0 NOT NULL,
    watched_since bigint DEFAULT 0 NOT NULL,
    stale_check_at bigint,
    stale_since bigint,
    deleted_success_start bigint DEFAULT 0 NOT NULL,
    deleted_success_end bigint DEFAULT 0 NOT NULL,
    deleted_run_end bigint DEFAULT 0 NOT NULL
);
CREATE TABLE public.litequeue_starts (
    job bigint NOT NULL,
    token bigint NOT NULL,
    task text NOT NULL,
    limit_key text NOT NULL,
    at bigint NOT NULL,
    kept_until bigint
);
CREATE TABLE public.litequeue_tasks (
    name text NOT NULL,
    namespace text NOT NULL,
    retention bigint NOT NULL,
    limit_name text,
    outline text
);
CREATE TABLE public.litequeue_uniques (
    digest text NOT NULL,
    job bigint DEFAULT 0 NOT NULL,
    until bigint DEFAULT 0 NOT NULL
);
CREATE TABLE public.litequeue_workers (
    id bigint NOT NULL,
    stall_timeout bigint,
    profile text NOT NULL,
    beats bigint DEFAULT 0 NOT NULL
);
ALTER TABLE ONLY public.litequeue_jobs ALTER COLUMN id SET DEFAULT nextval('public.litequeue_jobs_id_seq'::regclass);
ALTER TABLE ONLY public.litequeue_lanes ALTER COLUMN id SET DEFAULT nextval('public.litequeue_lanes_id_seq'::regclass);
INSERT INTO public.litequeue_activity VALUES (1798204560000000, 1, 0, 1, 0, 131937, 131937, 213, 213);
INSERT INTO public.litequeue_activity VALUES (1798204560000000, 2, 0, 0, 1, 125358, 125358, 1392, 1392);
INSERT INTO public.litequeue_activity VALUES (1798204560000000, 6, 0, 1, 0, 11285, 11285, 145, 145);
INSERT INTO public.litequeue_activity VALUES (1798716600000000, 7, 26706, 1, 2, 918721, 723589, 565, 308);
INSERT INTO public.litequeue_activity VALUES (1798716600000000, 3, 26706, 0, 1, 49539, 49539, 0, 0);
INSERT INTO public.litequeue_activity VALUES (1798716600000000, 14, 27166, 1, 0, 144499, 144499, 7342, 7342);
INSERT INTO public.litequeue_activity VALUES (1798716600000000, 13, 27166, 1, 0, 84378, 84378, 157, 157);
INSERT INTO public.litequeue_attempts VALUES (2, 1, 1798204613772004, 1798204613773396, 'failed', '{"type":"ValueError","message":"broken","traceback":"Traceback (most recent call last):\n  File \"/srv/first/litequeue/worker/runner.py\", line 60, in _run\n    value = self._call(run) if run.info is None else self._call_wrapped(run)\n            ^^^^^^^^^^^^^^^\n  File \"/srv/first/litequeue/worker/runner.py\", line 97, in _call\n    value = handler.function(*args, **kwargs)\n            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/srv/first/tests/release/format1.py\", line 38, in flaky\n    raise ValueError(\"broken\")\nValueError: broken\n"}', NULL);
INSERT INTO public.litequeue_attempts VALUES (12, 1, 1798716610912651, 1798716610912959, 'failed', '{"type":"ValueError","message":"torn","traceback":"Traceback (most recent call last):\n  File \"/srv/sample/tests/release/format2.py\", line 24, in page\n    raise ValueError(\"torn\")\nValueError: torn\n","module":"builtins","_exit_status":null}', 'vm:26327');
INSERT INTO public.litequeue_attempts VALUES (17, 1, 1798716611086184, 1798716611086305, 'failed', '{"type":"ValueError","message":"torn","traceback":"Traceback (most recent call last):\n  File \"/srv/sample/tests/release/format2.py\", line 24, in page\n    raise ValueError(\"torn\")\nValueError: torn\n","module":"builtins","_exit_status":null}', 'vm:26327');
INSERT INTO public.litequeue_attempts VALUES (4, 1, 1798204613755160, 1798716614562668, 'crashed', '{"type":"Crash","message":"Its worker''s process ended while it ran.","traceback":"","module":null,"_exit_status":null}', 'vm:29882');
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
INSERT INTO public.litequeue_counters VALUES (7, 4, 26715, 1);
INSERT INTO public.litequeue_counters VALUES (0, 200, 27166, 22);
INSERT INTO public.litequeue_counters VALUES (8, 0, 26715, 1);
INSERT INTO public.litequeue_counters VALUES (9, 0, 26715, 1);
INSERT INTO public.litequeue_counters VALUES (4, 0, 26706, -1);
INSERT INTO public.litequeue_counters VALUES (4, 7, 26706, 1);
INSERT INTO public.litequeue_counters VALUES (4, 107, 26706, 1);
INSERT INTO public.litequeue_counters VALUES (1, 2, 26706, -1);
INSERT INTO public.litequeue_counters VALUES (1, 0, 26706, 1);
INSERT INTO public.litequeue_counters VALUES (8, 0, 26706, -1);
INSERT INTO public.litequeue_counters VALUES (7, 0, 26715, 3);
INSERT INTO public.litequeue_counters VALUES (0, 200, 26715, 6);
INSERT INTO public.litequeue_counters VALUES (9, 0, 26706, -1);
INSERT INTO public.litequeue_counters VALUES (9, 1, 26706, 0);
INSERT INTO public.litequeue_counters VALUES (9, 2, 26706, 1);
INSERT INTO public.litequeue_counters VALUES (7, 6, 26706, 1);
INSERT INTO public.litequeue_counters VALUES (7, 106, 26706, 1);
INSERT INTO public.litequeue_counters VALUES (7, 0, 26706, -3);
INSERT INTO public.litequeue_counters VALUES (7, 1, 26706, 0);
INSERT INTO public.litequeue_counters VALUES (7, 5, 26706, 2);
INSERT INTO public.litequeue_counters VALUES (7, 105, 26706, 2);
INSERT INTO public.litequeue_counters VALUES (7, 101, 26706, 2);
INSERT INTO public.litequeue_counters VALUES (8, 1, 26706, 0);
INSERT INTO public.litequeue_counters VALUES (8, 4, 26706, 1);
INSERT INTO public.litequeue_counters VALUES (3, 1, 26706, -1);
INSERT INTO public.litequeue_counters VALUES (3, 0, 26706, 1);
INSERT INTO public.litequeue_counters VALUES (0, 200, 26706, 23);
INSERT INTO public.litequeue_counters VALUES (3, 101, 26706, 1);
INSERT INTO public.litequeue_counters VALUES (10, 0, 27163, 1);
INSERT INTO public.litequeue_counters VALUES (11, 0, 27163, 1);
INSERT INTO public.litequeue_counters VALUES (12, 0, 27163, 1);
INSERT INTO public.litequeue_counters VALUES (13, 2, 27163, 1);
INSERT INTO public.litequeue_counters VALUES (10, 0, 27166, -1);
INSERT INTO public.litequeue_counters VALUES (10, 1, 27166, 0);
INSERT INTO public.litequeue_counters VALUES (10, 3, 27166, 1);
INSERT INTO public.litequeue_counters VALUES (11, 0, 27166, -1);
INSERT INTO public.litequeue_counters VALUES (13, 0, 27163, 1);
INSERT INTO public.litequeue_counters VALUES (15, 0, 27163, 1);
INSERT INTO public.litequeue_counters VALUES (0, 200, 27163, 6);
INSERT INTO public.litequeue_counters VALUES (11, 1, 27166, 0);
INSERT INTO public.litequeue_counters VALUES (14, 0, 27166, 0);
INSERT INTO public.litequeue_counters VALUES (14, 1, 27166, 0);
INSERT INTO public.litequeue_counters VALUES (14, 6, 27166, 1);
INSERT INTO public.litequeue_counters VALUES (14, 106, 27166, 1);
INSERT INTO public.litequeue_counters VALUES (13, 0, 27166, -1);
INSERT INTO public.litequeue_counters VALUES (13, 1, 27166, 0);
INSERT INTO public.litequeue_counters VALUES (13, 6, 27166, 1);
INSERT INTO public.litequeue_counters VALUES (13, 106, 27166, 1);
INSERT INTO public.litequeue_counters VALUES (15, 0, 27166, -1);
INSERT INTO public.litequeue_counters VALUES (15, 1, 27166, 0);
INSERT INTO public.litequeue_counters VALUES (11, 4, 27166, 0);
INSERT INTO public.litequeue_counters VALUES (11, -2, 27166, 1);
INSERT INTO public.litequeue_counters VALUES (15, 4, 27166, 0);
INSERT INTO public.litequeue_counters VALUES (15, -2, 27166, 1);
INSERT INTO public.litequeue_dependencies VALUES (6, 4, 1, 0, 0);
INSERT INTO public.litequeue_dependencies VALUES (13, 12, 0, 0, 2);
INSERT INTO public.litequeue_dependencies VALUES (14, 13, 0, 0, 1);
INSERT INTO public.litequeue_dependencies VALUES (19, 24, 0, 0, 1);
INSERT INTO public.litequeue_holds VALUES ('site', 'a.example', 4909116614778818);
INSERT INTO public.litequeue_jobs VALUES (1, 1, 6, 0, 1798204613639824, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 0, 0, 0, NULL, NULL, 1798204613639824, NULL, 1798204613771761, 1798204613771974, NULL, '{"text":"done","at":"2026-01-02T03:04:05Z","price":"1.50"}', NULL, NULL, NULL, '"done 2026 1.50"', NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0);
INSERT INTO public.litequeue_jobs VALUES (2, 2, 5, 0, 1798204613646646, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 1, 0, 0, NULL, NULL, 1798204613646646, 1798204613646646, 1798204613772004, 1798204613773396, NULL, '{}', '{"options":{"task":"mourn"},"parameter":"job_id"}', NULL, '{"type":"ValueError","message":"broken","traceback":"Traceback (most recent call last):\n  File \"/srv/first/litequeue/worker/runner.py\", line 60, in _run\n    value = self._call(run) if run.info is None else self._call_wrapped(run)\n            ^^^^^^^^^^^^^^^\n  File \"/srv/first/litequeue/worker/runner.py\", line 97, in _call\n    value = handler.function(*args, **kwargs)\n            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"/srv/first/tests/release/format1.py\", line 38, in flaky\n    raise ValueError(\"broken\")\nValueError: broken\n"}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0);
INSERT INTO public.litequeue_jobs VALUES (3, 1, 7, 0, 1798204613648958, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798204613648958, NULL, NULL, 1798204613649600, NULL, '{"text":"unwanted"}', NULL, NULL, '{"type":"Cancelled","message":"Cancelled on request.","traceback":""}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0);
INSERT INTO public.litequeue_jobs VALUES (5, 3, 3, 0, 1798204613708410, NULL, NULL, NULL, NULL, 'k', NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798204613708410, NULL, NULL, NULL, NULL, '{}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0);
INSERT INTO public.litequeue_jobs VALUES (6, 1, 4, 0, 1798204613709401, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798204613709401, NULL, NULL, NULL, NULL, '{"text":"after"}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0);
INSERT INTO public.litequeue_jobs VALUES (8, 4, 0, -50, 1798204613715954, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798204613715954, NULL, NULL, NULL, 2011, '', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0);
INSERT INTO public.litequeue_jobs VALUES (9, 5, 0, 0, 1798204613718704, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798204613718704, NULL, NULL, NULL, NULL, '{"fails_again":true}', '{"options":{"task":"mourn"},"parameter":"job_id"}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0);
INSERT INTO public.litequeue_jobs VALUES (11, 6, 6, 0, 1798204613785774, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 0, 0, 0, NULL, NULL, 1798204613785774, NULL, 1798204613797059, 1798204613797204, NULL, '{"job_id":2}', NULL, NULL, NULL, '2', NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0);
INSERT INTO public.litequeue_jobs VALUES (13, 7, 4, 0, 1798716610195483, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798716610195483, NULL, NULL, NULL, NULL, '{"number":3}', NULL, NULL, NULL, NULL, NULL, NULL, 's', NULL, -5644549453299303698, 1, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 5520655204105860096);
INSERT INTO public.litequeue_jobs VALUES (10, 4, 7, 0, 1798204613719551, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798204613719551, NULL, NULL, 1798716610806920, NULL, '{"text":"stale"}', NULL, NULL, '{"type":"Cancelled","message":"It expired: it did not start within its `expires`.","traceback":"","module":null,"_exit_status":null}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0);
INSERT INTO public.litequeue_jobs VALUES (7, 1, 0, 0, 1798208213711914, NULL, NULL, NULL, 'later', NULL, NULL, NULL, 0, 0, 0, 0, 1, 60000000, 1798204613711914, NULL, NULL, NULL, NULL, '{"text":"later"}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0);
INSERT INTO public.litequeue_jobs VALUES (12, 7, 5, 0, 1798716610189062, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 1, 0, 0, NULL, NULL, 1798716610189062, 1798716610189062, 1798716610912651, 1798716610912959, NULL, '{"number":2}', NULL, NULL, '{"type":"ValueError","message":"torn","traceback":"Traceback (most recent call last):\n  File \"/srv/sample/tests/release/format2.py\", line 24, in page\n    raise ValueError(\"torn\")\nValueError: torn\n","module":"builtins","_exit_status":null}', NULL, NULL, NULL, 's', NULL, -5644549453299303698, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1359603049152722432);
INSERT INTO public.litequeue_jobs VALUES (17, 7, 5, 0, 1798716610969327, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 1, 0, 0, NULL, NULL, 1798716610969327, 1798716610969327, 1798716611086184, 1798716611086305, NULL, '{"number":2}', NULL, NULL, '{"type":"ValueError","message":"torn","traceback":"Traceback (most recent call last):\n  File \"/srv/sample/tests/release/format2.py\", line 24, in page\n    raise ValueError(\"torn\")\nValueError: torn\n","module":"builtins","_exit_status":null}', NULL, NULL, 14, NULL, '{"tenant":"é"}', NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 7224885410937056256);
INSERT INTO public.litequeue_jobs VALUES (15, 9, 2, 0, 1798720211017908, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 0, 0, 0, NULL, NULL, 1798716610204555, 1798716610204555, 1798716611017649, NULL, NULL, '{}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 'suspend', 'rest', NULL, NULL, NULL, NULL, NULL, 1420272346546440960);
INSERT INTO public.litequeue_jobs VALUES (16, 7, 6, 0, 1798716610969327, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 0, 0, 0, NULL, NULL, 1798716610969327, NULL, 1798716611047602, 1798716611047738, NULL, '{"number":1}', NULL, NULL, NULL, '"page 1"', NULL, 14, NULL, '{"tenant":"é"}', NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1194411117904226304);
INSERT INTO public.litequeue_jobs VALUES (19, 11, -2, 0, 1798716614803526, NULL, NULL, NULL, 'pay', NULL, NULL, NULL, 1, 0, 0, 0, NULL, NULL, 1798716614664220, 1798716614664220, 1798716614792710, NULL, NULL, '{}', NULL, '{"done":0,"total":1,"message":null}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 'gather', '501376e57c8da536b2be29ebdc7dbeac', NULL, NULL, 19, NULL, NULL, 7778483350066539520);
INSERT INTO public.litequeue_jobs VALUES (14, 8, 4, 0, 1798716611175815, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 0, 0, 0, NULL, NULL, 1798716610202867, 1798716610202867, 1798716611121915, NULL, NULL, '{"blocker":13}', NULL, '{"done":0,"total":1,"message":null}', NULL, NULL, NULL, NULL, NULL, '{"tenant":"é"}', NULL, NULL, 1, 'gather', '525ec3b5ad9afc0f09a5f7e0eb865e97', 4909116611159592, NULL, NULL, NULL, NULL, 5308513485629358080);
INSERT INTO public.litequeue_jobs VALUES (4, 3, 0, 0, 1798204613705621, NULL, NULL, NULL, NULL, 'k', NULL, NULL, 1, 0, 1, 0, NULL, NULL, 1798204613705621, 1798204613705621, 1798204613755160, NULL, NULL, '{}', NULL, '{"done":1,"total":2,"message":"half"}', '{"type":"Crash","message":"Its worker''s process ended while it ran.","traceback":"","module":null,"_exit_status":null}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0);
INSERT INTO public.litequeue_jobs VALUES (20, 12, 0, 0, 1798716614666823, NULL, NULL, NULL, 'upload', NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798716614666823, NULL, NULL, NULL, NULL, '{}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 6462827257404711936);
INSERT INTO public.litequeue_jobs VALUES (21, 13, 2, 0, 3353916614670678, NULL, NULL, NULL, 'later', NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798716614670678, NULL, NULL, NULL, NULL, '{"text":"later"}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 120336738675136832);
INSERT INTO public.litequeue_jobs VALUES (22, 14, 6, 0, 1798716614710705, NULL, NULL, NULL, NULL, NULL, 'count', 'three', 1, 0, 0, 0, NULL, NULL, 1798716614718791, NULL, 1798716614855204, 1798716614862546, NULL, '{}', NULL, NULL, NULL, '1', NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 2988122149013936128);
INSERT INTO public.litequeue_jobs VALUES (23, 13, 6, 0, 1798716614794955, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 0, 0, 0, NULL, NULL, 1798716614794955, NULL, 1798716614879333, 1798716614879490, NULL, '{"text":"sent once"}', NULL, NULL, NULL, 'null', NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 5934126500348056576);
INSERT INTO public.litequeue_jobs VALUES (24, 15, -2, 0, 1798716614898646, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 0, 0, 0, NULL, NULL, 1798716614796551, 1798716614796551, 1798716614888300, NULL, NULL, '{}', NULL, NULL, NULL, NULL, NULL, 19, NULL, NULL, NULL, NULL, 1, 'receive', 'signed', NULL, NULL, 19, NULL, NULL, 5058611323299364864);
INSERT INTO public.litequeue_jobs VALUES (18, 10, 3, -5, 1798716614653614, NULL, NULL, NULL, 'held', 'a.example', NULL, NULL, 1, 0, 0, 0, NULL, NULL, 1798716614653614, 1798716614653614, 1798716614774278, NULL, NULL, '{"url":"a"}', NULL, '{"done":40,"total":100,"message":null}', NULL, NULL, NULL, NULL, NULL, '{"user":7,"pinned":true}', NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 500338377539148800);
INSERT INTO public.litequeue_journal VALUES (4, 'step', 'first', 0, NULL, 1000000, 'done', NULL, NULL, NULL, 0, NULL, '"old"');
INSERT INTO public.litequeue_journal VALUES (14, 'spawn', 'pages', 0, 1798716610969327, 0, 'done', NULL, NULL, NULL, 0, NULL, '{"spawned":[16,17],"items":["f6fc42039fba3776","1bf41ef6fd6f6f6c"]}');
INSERT INTO public.litequeue_journal VALUES (15, 'suspend', 'rest', 0, 1798716611018374, 0, 'open', 1798720211017908, NULL, NULL, 0, NULL, NULL);
INSERT INTO public.litequeue_journal VALUES (14, 'gather', '997b69fed31304e29beaf757fcc3a13d', 0, 1798716611142066, 1, 'done', NULL, NULL, NULL, 0, NULL, '{"17":[5,1798716611086305,{"type":"ValueError","message":"torn","traceback":"","module":"builtins","_exit_status":null},null]}');
INSERT INTO public.litequeue_journal VALUES (14, 'receive', 'word', 0, 1798716611155563, 2, 'done', NULL, NULL, NULL, 0, NULL, '"taken"');
INSERT INTO public.litequeue_journal VALUES (14, 'gather', '525ec3b5ad9afc0f09a5f7e0eb865e97', 0, 1798716611165045, 3, 'open', 4909116611159592, NULL, NULL, 0, NULL, NULL);
INSERT INTO public.litequeue_journal VALUES (18, 'checkpoint', '', 0, 1798716614777231, 0, 'done', NULL, NULL, NULL, 0, NULL, '40');
INSERT INTO public.litequeue_journal VALUES (19, 'step', 'card', 0, 1798716614793542, 0, 'failed', NULL, NULL, NULL, 0, NULL, '[{"kind":["builtins","ConnectionError",false],"message":"[Errno declined] 51","shown":"ConnectionError(''declined'', 51)","args":[["value","\"declined\""],["value","51"]],"attributes":{"errno":["value","\"declined\""],"strerror":["value","51"],"filename":["value","null"],"filename2":["value","null"]},"place":"/srv/sample/tests/release/format3.py:31"}]');
INSERT INTO public.litequeue_journal VALUES (19, 'step', 'wallet', 0, 1798716614794376, 1, 'done', NULL, NULL, NULL, 1, NULL, 'null');
INSERT INTO public.litequeue_journal VALUES (19, 'spawn', 'sign', 0, 1798716614796551, 2, 'done', NULL, NULL, NULL, 0, NULL, '{"spawned":[24]}');
INSERT INTO public.litequeue_journal VALUES (19, 'gather', '501376e57c8da536b2be29ebdc7dbeac', 0, 1798716614801479, 3, 'open', NULL, NULL, NULL, 0, NULL, NULL);
INSERT INTO public.litequeue_journal VALUES (19, 'enqueue', '17be3bf5623546b1', 0, 1798716614803526, 0, 'done', NULL, NULL, NULL, 0, NULL, '23');
INSERT INTO public.litequeue_journal VALUES (24, 'receive', 'signed', 0, 1798716614890286, 0, 'open', NULL, NULL, NULL, 0, '{"title":"bool","type":["boolean"]}', NULL);
INSERT INTO public.litequeue_kept_results VALUES (14, 13);
INSERT INTO public.litequeue_kept_results VALUES (19, 23);
INSERT INTO public.litequeue_lanes VALUES (1, 'default', 'default', 'echo', 0, NULL);
INSERT INTO public.litequeue_lanes VALUES (2, 'default', 'default', 'flaky', 0, NULL);
INSERT INTO public.litequeue_lanes VALUES (3, 'default', 'default', 'long', 1, NULL);
INSERT INTO public.litequeue_lanes VALUES (4, 'other', 'paused', 'echo', 0, NULL);
INSERT INTO public.litequeue_lanes VALUES (5, 'other', 'paused', 'flaky', 0, NULL);
INSERT INTO public.litequeue_lanes VALUES (6, 'default', 'default', 'mourn', 0, NULL);
INSERT INTO public.litequeue_lanes VALUES (7, 'books', 'default', 'page', 0, NULL);
INSERT INTO public.litequeue_lanes VALUES (8, 'books', 'default', 'book', 0, NULL);
INSERT INTO public.litequeue_lanes VALUES (9, 'books', 'default', 'nap', 0, NULL);
INSERT INTO public.litequeue_lanes VALUES (10, 'three', 'default', 'fetch', 1, NULL);
INSERT INTO public.litequeue_lanes VALUES (11, 'three', 'default', 'pay', 0, NULL);
INSERT INTO public.litequeue_lanes VALUES (13, 'three', 'default', 'receipt', 0, NULL);
INSERT INTO public.litequeue_lanes VALUES (14, 'three', 'default', 'count', 0, NULL);
INSERT INTO public.litequeue_lanes VALUES (15, 'three', 'default', 'sign', 0, NULL);
INSERT INTO public.litequeue_lanes VALUES (12, 'three', 'default', 'upload', 0, '<lambda>');
INSERT INTO public.litequeue_limits VALUES ('page', NULL, '100/7d', NULL, 0);
INSERT INTO public.litequeue_limits VALUES ('site', 3, NULL, '{"concurrency":1}', 4909116614778818);
INSERT INTO public.litequeue_logs VALUES (12, 32, 1, '[[1798716610912924,1,"WARNING","Reading page 2."]]');
INSERT INTO public.litequeue_logs VALUES (16, 32, 1, '[[1798716611047699,1,"WARNING","Reading page 1."]]');
INSERT INTO public.litequeue_logs VALUES (17, 32, 1, '[[1798716611086275,1,"WARNING","Reading page 2."]]');
INSERT INTO public.litequeue_messages VALUES (14, 'word', 1, 3895045221568045032, 1798716610213125, 0, '"kept"');
INSERT INTO public.litequeue_meta VALUES ('format', 3);
INSERT INTO public.litequeue_meta VALUES ('limits', 5);
INSERT INTO public.litequeue_meta VALUES ('schedules', 4);
INSERT INTO public.litequeue_parked_keys VALUES ('k', 3, 0);
INSERT INTO public.litequeue_parked_keys VALUES ('a.example', 10, 4909116614778818);
INSERT INTO public.litequeue_pauses VALUES ('other', 'paused');
INSERT INTO public.litequeue_payloads VALUES (8, '{"text":"éééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééé"}');
INSERT INTO public.litequeue_schedules VALUES ('default', 'stored', 'echo', '{"kind":"interval","period":21600000000}', 'every 6h', NULL, '{"options":{"task":"echo","schedule":"stored"},"arguments":"{\"text\":\"tick\"}","fingerprint":null}', 'once', 'skip', 0, 0, 1, 1798204613721758, 1798204613721758, 1798226213721758, NULL, NULL, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, 0, 0, 0);
INSERT INTO public.litequeue_schedules VALUES ('default', 'nightly', 'nightly', '{"kind":"cron","expr":"30 2 * * *","tz":"Europe/Berlin"}', '30 2 * * *', 'Europe/Berlin', '{"options":{"task":"nightly","schedule":"nightly"},"arguments":"{}","fingerprint":null}', 'once', 'skip', 1, 0, 2, 1798204613750647, 1798204613750647, 1798248600000000, NULL, NULL, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, 0, 0, 0);
INSERT INTO public.litequeue_schedules VALUES ('three', 'count', 'count', '{"kind":"interval","period":3110400000000000}', 'every 36000d', 'Etc/UTC', '{"options":{"task":"count","namespace":"three","schedule":"count"},"arguments":"{}","fingerprint":null}', 'once', 'skip', 1, 0, 4, 1798716615015090, 1798716614862546, 4909116614862546, 1798716614710705, 22, 0, 0, 0, NULL, NULL, 'now', 'finish', NULL, 3110400000000000, NULL, '{"defined":{"rule":"{\"kind\":\"interval\",\"period\":86400000000}","missed":"once","overlap":"skip","jitter":0,"tz":"Etc/UTC","first":"now","since":"finish","min_gap":null,"stale_after":null,"on_stale":null},"edited":{"stale_after":3110400000000000,"rule":"{\"kind\":\"interval\",\"period\":3110400000000000}"}}', NULL, 0, 1798716614710705, 1798716615015090, NULL, 0, 0, 0);
INSERT INTO public.litequeue_starts VALUES (4, 240561597441966273, 'long', 'k', 1798204613793433, NULL);
INSERT INTO public.litequeue_starts VALUES (12, 3945896251490663660, 'page', '', 1798716610912959, 1799321410806920);
INSERT INTO public.litequeue_starts VALUES (16, 3968984864127546862, 'page', '', 1798716611047738, 1799321411038906);
INSERT INTO public.litequeue_starts VALUES (17, 723284375706525453, 'page', '', 1798716611086305, 1799321411060466);
INSERT INTO public.litequeue_tasks VALUES ('book', 'books', 604800000000, NULL, '{"options":{"task":"book","namespace":"books"},"parameters":[{"name":"blocker","schema":"{\"title\":\"int\",\"type\":[\"integer\"]}","is_json":true}]}');
INSERT INTO public.litequeue_tasks VALUES ('nap', 'books', 604800000000, NULL, '{"options":{"task":"nap","namespace":"books"},"parameters":[]}');
INSERT INTO public.litequeue_tasks VALUES ('page', 'books', 604800000000, NULL, '{"options":{"task":"page","namespace":"books"},"parameters":[{"name":"number","schema":"{\"title\":\"int\",\"type\":[\"integer\"]}","is_json":true}],"has_limit":true}');
INSERT INTO public.litequeue_tasks VALUES ('count', 'three', 3110400000000000, NULL, '{"options":{"task":"count","namespace":"three"},"parameters":[]}');
INSERT INTO public.litequeue_tasks VALUES ('fetch', 'three', 3110400000000000, 'site', '{"options":{"task":"fetch","namespace":"three"},"parameters":[{"name":"url","schema":"{\"title\":\"str\",\"type\":[\"string\"]}","is_json":true},{"name":"size","has_default":true,"schema":"{\"title\":\"tuple[int, int]\",\"type\":[\"array\"],\"prefixItems\":[{\"title\":\"int\",\"type\":[\"integer\"]},{\"title\":\"int\",\"type\":[\"integer\"]}],\"minItems\":2,\"maxItems\":2}"}],"has_limit":true}');
INSERT INTO public.litequeue_tasks VALUES ('pay', 'three', 3110400000000000, NULL, '{"options":{"task":"pay","namespace":"three"},"parameters":[]}');
INSERT INTO public.litequeue_tasks VALUES ('receipt', 'three', 3110400000000000, NULL, '{"options":{"task":"receipt","namespace":"three"},"parameters":[{"name":"text","schema":"{\"title\":\"str\",\"type\":[\"string\"]}","is_json":true}]}');
INSERT INTO public.litequeue_tasks VALUES ('sign', 'three', 3110400000000000, NULL, '{"options":{"task":"sign","namespace":"three"},"parameters":[]}');
INSERT INTO public.litequeue_tasks VALUES ('upload', 'three', 604800000000, NULL, '{"options":{"task":"upload","namespace":"three"},"parameters":[]}');
INSERT INTO public.litequeue_uniques VALUES ('b3c28ac9546073bc5b266754f62a307e', 1, 4908604613639824);
INSERT INTO public.litequeue_uniques VALUES ('6652a6b3200d836dbe09b3739cf19677', 0, 0);
INSERT INTO public.litequeue_uniques VALUES ('36a2eba5e782c1977a61766bef293dee', 0, 0);
INSERT INTO public.litequeue_uniques VALUES ('779060e1ac5f4c5b54579208de397071', 0, 0);
INSERT INTO public.litequeue_uniques VALUES ('32c10fa0f524400d9a3c1d685cb6adf0', 0, 0);
INSERT INTO public.litequeue_uniques VALUES ('31eef9914d05c4319b149b4f7fb85908', 0, 0);
INSERT INTO public.litequeue_workers VALUES (837222613882244, 60000000, '{"host":"vm","pid":29882,"threads":8,"started_at":1798204613725599,"namespace":null,"queues":null,"tasks":["nightly","long","echo","mourn","flaky"],"limited":["long"]}', 0);
SELECT pg_catalog.setval('public.litequeue_jobs_id_seq', 24, true);
SELECT pg_catalog.setval('public.litequeue_lanes_id_seq', 15, true);
ALTER TABLE ONLY public.litequeue_activity
    ADD CONSTRAINT litequeue_activity_pkey PRIMARY KEY (minute, lane, shard);
ALTER TABLE ONLY public.litequeue_attempts
    ADD CONSTRAINT litequeue_attempts_pkey PRIMARY KEY (job, number);
ALTER TABLE ONLY public.litequeue_bookmarks
    ADD CONSTRAINT litequeue_bookmarks_pkey PRIMARY KEY (work, job);
ALTER TABLE ONLY public.litequeue_counters
    ADD CONSTRAINT litequeue_counters_pkey PRIMARY KEY (lane, counter, shard);
ALTER TABLE ONLY public.litequeue_dependencies
    ADD CONSTRAINT litequeue_dependencies_pkey PRIMARY KEY (job, blocker, needs_success);
ALTER TABLE ONLY public.litequeue_holds
    ADD CONSTRAINT litequeue_holds_pkey PRIMARY KEY (name, limit_key);
ALTER TABLE ONLY public.litequeue_jobs
    ADD CONSTRAINT litequeue_jobs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.litequeue_journal
    ADD CONSTRAINT litequeue_journal_pkey PRIMARY KEY (job, kind, name, repeat);
ALTER TABLE ONLY public.litequeue_kept_results
    ADD CONSTRAINT litequeue_kept_results_pkey PRIMARY KEY (job, result_of);
ALTER TABLE ONLY public.litequeue_lanes
    ADD CONSTRAINT litequeue_lanes_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.litequeue_limits
    ADD CONSTRAINT litequeue_limits_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.litequeue_logs
    ADD CONSTRAINT litequeue_logs_pkey PRIMARY KEY (job, end_byte);
ALTER TABLE ONLY public.litequeue_messages
    ADD CONSTRAINT litequeue_messages_pkey PRIMARY KEY (job, name, number, id);
ALTER TABLE ONLY public.litequeue_meta
    ADD CONSTRAINT litequeue_meta_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.litequeue_parked_keys
    ADD CONSTRAINT litequeue_parked_keys_pkey PRIMARY KEY (limit_key, lane);
ALTER TABLE ONLY public.litequeue_pauses
    ADD CONSTRAINT litequeue_pauses_pkey PRIMARY KEY (namespace, queue);
ALTER TABLE ONLY public.litequeue_payloads
    ADD CONSTRAINT litequeue_payloads_pkey PRIMARY KEY (job);
ALTER TABLE ONLY public.litequeue_schedules
    ADD CONSTRAINT litequeue_schedules_pkey PRIMARY KEY (namespace, name);
ALTER TABLE ONLY public.litequeue_starts
    ADD CONSTRAINT litequeue_starts_pkey PRIMARY KEY (job, token);
ALTER TABLE ONLY public.litequeue_tasks
    ADD CONSTRAINT litequeue_tasks_pkey PRIMARY KEY (name, namespace);
ALTER TABLE ONLY public.litequeue_uniques
    ADD CONSTRAINT litequeue_uniques_pkey PRIMARY KEY (digest);
ALTER TABLE ONLY public.litequeue_workers
    ADD CONSTRAINT litequeue_workers_pkey PRIMARY KEY (id);
CREATE INDEX litequeue_dependencies_blocker ON public.litequeue_dependencies USING btree (blocker, needs_success, job);
CREATE INDEX litequeue_dependencies_unchecked ON public.litequeue_dependencies USING btree (unchecked) WHERE (unchecked = 1);
CREATE INDEX litequeue_holds_age ON public.litequeue_holds USING btree (until);
CREATE INDEX litequeue_jobs_children ON public.litequeue_jobs USING btree (parent, id) WHERE (parent IS NOT NULL);
CREATE INDEX litequeue_jobs_ended_runs ON public.litequeue_jobs USING btree (stage, schedule, schedule_namespace, finished_at, id) WHERE ((schedule IS NOT NULL) AND (finished_at IS NOT NULL));
CREATE INDEX litequeue_jobs_expiring ON public.litequeue_jobs USING btree (expires_at) WHERE (expires_at IS NOT NULL);
CREATE INDEX litequeue_jobs_held ON public.litequeue_jobs USING btree (holder) WHERE (holder IS NOT NULL);
CREATE INDEX litequeue_jobs_in_sequence ON public.litequeue_jobs USING btree (sequence_hash, place, id) WHERE ((sequence_hash IS NOT NULL) AND (((stage + 0) <= 5) OR ((holder + 0) IS NOT NULL)));
CREATE INDEX litequeue_jobs_key_users ON public.litequeue_jobs USING btree (key, lane) WHERE ((key IS NOT NULL) AND (((stage + 0) < 5) OR ((holder + 0) IS NOT NULL)));
CREATE INDEX litequeue_jobs_keyed ON public.litequeue_jobs USING btree (key, stage) WHERE (key IS NOT NULL);
CREATE INDEX litequeue_jobs_listed ON public.litequeue_jobs USING btree (lane, stage, id) WHERE ((stage + 0) > 1);
CREATE INDEX litequeue_jobs_parked ON public.litequeue_jobs USING btree (lane, limit_key, rank, due_at, id) WHERE (stage = 3);
CREATE INDEX litequeue_jobs_paused ON public.litequeue_jobs USING btree (lane, stage, id) WHERE ((stage + 0) < 0);
CREATE INDEX litequeue_jobs_prunable ON public.litequeue_jobs USING btree (lane, finished_at) WHERE (stage > 5);
CREATE INDEX litequeue_jobs_ready ON public.litequeue_jobs USING btree (lane, rank, due_at, id) WHERE (stage = 0);
CREATE INDEX litequeue_jobs_runs ON public.litequeue_jobs USING btree (stage, schedule, schedule_namespace, id) WHERE (schedule IS NOT NULL);
CREATE INDEX litequeue_jobs_scheduled ON public.litequeue_jobs USING btree (due_at, lane) WHERE (stage = 2);
CREATE INDEX litequeue_jobs_sequence ON public.litequeue_jobs USING btree (sequence, id) WHERE (sequence IS NOT NULL);
CREATE INDEX litequeue_jobs_waking ON public.litequeue_jobs USING btree (wake_at) WHERE (wake_at IS NOT NULL);
CREATE INDEX litequeue_kept_results_result_of ON public.litequeue_kept_results USING btree (result_of);
CREATE INDEX litequeue_lanes_keyed ON public.litequeue_lanes USING btree (id) WHERE (keyed = 1);
CREATE UNIQUE INDEX litequeue_lanes_name ON public.litequeue_lanes USING btree (namespace, queue, task, keyed);
CREATE INDEX litequeue_lanes_task ON public.litequeue_lanes USING btree (task, keyed);
CREATE INDEX litequeue_messages_unchecked ON public.litequeue_messages USING btree (unchecked) WHERE (unchecked = 1);
CREATE INDEX litequeue_parked_keys_lane ON public.litequeue_parked_keys USING btree (lane, check_at);
CREATE INDEX litequeue_parked_keys_next ON public.litequeue_parked_keys USING btree (check_at);
CREATE INDEX litequeue_schedules_revision ON public.litequeue_schedules USING btree (revision);
CREATE INDEX litequeue_starts_age ON public.litequeue_starts USING btree (at);
CREATE INDEX litequeue_starts_window ON public.litequeue_starts USING btree (task, limit_key, at);
CREATE INDEX litequeue_uniques_age ON public.litequeue_uniques USING btree (until);
