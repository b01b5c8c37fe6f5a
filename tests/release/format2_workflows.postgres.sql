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
INSERT INTO public.litequeue_activity VALUES (1798698960000000, 4, 9783, 1, 0, 174532, 174532, 1258, 1258);
INSERT INTO public.litequeue_activity VALUES (1798698960000000, 1, 9783, 5, 1, 362421, 183163, 201, 119);
INSERT INTO public.litequeue_activity VALUES (1798698960000000, 7, 9783, 0, 1, 36392, 36392, 1796, 1796);
INSERT INTO public.litequeue_answers VALUES (3, 'time:0:blink', 1798698996998691, 1798698997148022, NULL, 2, NULL, 1798698997148171, 1);
INSERT INTO public.litequeue_answers VALUES (3, 'time:0:night: long', 1798698996998691, 1798702597150153, NULL, 0, NULL, 1798698997150287, 2);
INSERT INTO public.litequeue_answers VALUES (4, 'message:0:word', 1798698997000479, NULL, NULL, 0, NULL, 1798698997158632, 1);
INSERT INTO public.litequeue_answers VALUES (5, 'message:0:word', 1798698997004276, 1798702597163118, 1798702597163118, 0, NULL, 1798698997163687, 1);
INSERT INTO public.litequeue_answers VALUES (6, 'message:0:word', 1798698997004981, 1798702597168447, 1798702597168447, 0, NULL, 1798698997168821, 1);
INSERT INTO public.litequeue_answers VALUES (7, 'message:0:word', 1798698997005628, NULL, NULL, 1, '"one"', 1798698997173448, 1);
INSERT INTO public.litequeue_answers VALUES (7, 'message:1:word', 1798698997005628, NULL, NULL, 1, '"two"', 1798698997175112, 2);
INSERT INTO public.litequeue_answers VALUES (7, 'message:2:word', 1798698997005628, NULL, NULL, 0, NULL, 1798698997176686, 3);
INSERT INTO public.litequeue_answers VALUES (9, 'message:0:word', 1798698997008750, NULL, NULL, 1, '"done"', 1798698997184171, 1);
INSERT INTO public.litequeue_answers VALUES (14, 'jobs:0:038966de9f6b9a901b20b4c6ca8b2a46', 1798698997014285, NULL, NULL, 0, NULL, 1798698997213489, 1);
INSERT INTO public.litequeue_answers VALUES (15, 'message:0:word', 1798698997015326, NULL, NULL, 1, '"éééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééé"', 1798698997218510, 4);
INSERT INTO public.litequeue_answers VALUES (15, 'message:1:word', 1798698997015326, NULL, NULL, 0, NULL, 1798698997219395, 4);
INSERT INTO public.litequeue_answers VALUES (16, 'message:0:word', 1798698997016824, NULL, NULL, 0, NULL, 1798698997222822, 1);
INSERT INTO public.litequeue_answers VALUES (10, 'jobs:0:3db4e2d15128484c18e33cde50510caf', 1798698997010404, NULL, NULL, 1, '{}', 1798698997192160, 1);
INSERT INTO public.litequeue_answers VALUES (10, 'jobs:1:3db4e2d15128484c18e33cde50510caf', 1798698997010404, NULL, NULL, 1, '{}', 1798698997257649, 1);
INSERT INTO public.litequeue_answers VALUES (10, 'jobs:0:032f5277c0a5356608ef005590b59a7b', 1798698997010404, NULL, NULL, 0, NULL, 1798698997260745, 3);
INSERT INTO public.litequeue_answers VALUES (11, 'jobs:0:eb3c4eb5d08cfdfeccc15734ae86cde2', 1798698997011107, NULL, NULL, 1, '{}', 1798698997199115, 1);
INSERT INTO public.litequeue_answers VALUES (11, 'jobs:1:eb3c4eb5d08cfdfeccc15734ae86cde2', 1798698997011107, NULL, NULL, 1, '{}', 1798698997267030, 1);
INSERT INTO public.litequeue_answers VALUES (11, 'jobs:0:5a2fb92d7208123d8efe010ba391caca', 1798698997011107, 1798702597269218, 1798702597269218, 0, NULL, 1798698997269680, 3);
INSERT INTO public.litequeue_answers VALUES (12, 'jobs:0:2dbe74fef49e2e8390183a9bc0e94501', 1798698997012178, NULL, NULL, 1, '{"23":[5,1798698997240658,{"type":"ValueError","message":"negative","traceback":"","module":"builtins"}]}', 1798698997203831, 1);
INSERT INTO public.litequeue_answers VALUES (12, 'message:0:word', 1798698997012178, NULL, NULL, 0, NULL, 1798698997278733, 2);
INSERT INTO public.litequeue_answers VALUES (13, 'jobs:0:501376e57c8da536b2be29ebdc7dbeac', 1798698997013239, NULL, NULL, 1, '{}', 1798698997208334, 2);
INSERT INTO public.litequeue_answers VALUES (17, 'jobs:0:b022d439d70bbd7c48638504f94de6a5', 1798698997017421, NULL, NULL, 1, '{}', 1798698997226810, 1);
INSERT INTO public.litequeue_answers VALUES (17, 'jobs:1:b022d439d70bbd7c48638504f94de6a5', 1798698997017421, NULL, NULL, 1, '{}', 1798698997289863, 1);
INSERT INTO public.litequeue_answers VALUES (17, 'jobs:0:e84efd35b07dc0854dc7ea773ebd9a60', 1798698997017421, NULL, NULL, 0, NULL, 1798698997293507, 3);
INSERT INTO public.litequeue_answers VALUES (8, 'message:0:word', 1798698997008091, 1798699297180138, NULL, 2, NULL, 1798698997180462, 1);
INSERT INTO public.litequeue_answers VALUES (8, 'message:1:word', 1798698997008091, 1798699657016824, 1798699657016824, 0, NULL, 1798699357016824, 2);
INSERT INTO public.litequeue_attempts VALUES (23, 1, 1798698997240638, 1798698997240658, 'failed', '{"type":"ValueError","message":"negative","traceback":"Traceback (most recent call last):\n  File \"/srv/sample/tests/release/format2_workflows.py\", line 33, in double\n    raise ValueError(\"negative\")\nValueError: negative\n","module":"builtins"}', 'sample:9756');
INSERT INTO public.litequeue_attempts VALUES (13, 1, 1798698997282472, 1798698997284268, 'failed', '{"type":"ValueError","message":"broken","traceback":"Traceback (most recent call last):\n  File \"/srv/sample/tests/release/format2_workflows.py\", line 84, in fragile\n    raise ValueError(\"broken\")\nValueError: broken\n","module":"builtins"}', 'sample:9756');
INSERT INTO public.litequeue_counters VALUES (3, 0, 9784, 1);
INSERT INTO public.litequeue_counters VALUES (5, 0, 9783, -3);
INSERT INTO public.litequeue_counters VALUES (2, 0, 9784, 5);
INSERT INTO public.litequeue_counters VALUES (5, 1, 9783, 0);
INSERT INTO public.litequeue_counters VALUES (6, 0, 9784, 1);
INSERT INTO public.litequeue_counters VALUES (7, 0, 9784, 1);
INSERT INTO public.litequeue_counters VALUES (8, 0, 9784, 1);
INSERT INTO public.litequeue_counters VALUES (9, 0, 9784, 1);
INSERT INTO public.litequeue_counters VALUES (5, 0, 9784, 3);
INSERT INTO public.litequeue_counters VALUES (10, 0, 9784, 3);
INSERT INTO public.litequeue_counters VALUES (4, 1, 9783, 0);
INSERT INTO public.litequeue_counters VALUES (3, 0, 9783, -1);
INSERT INTO public.litequeue_counters VALUES (3, 1, 9783, 0);
INSERT INTO public.litequeue_counters VALUES (3, 2, 9783, 1);
INSERT INTO public.litequeue_counters VALUES (4, 4, 9783, 6);
INSERT INTO public.litequeue_counters VALUES (4, 4, 9784, -1);
INSERT INTO public.litequeue_counters VALUES (4, 0, 9784, 8);
INSERT INTO public.litequeue_counters VALUES (5, 4, 9783, 2);
INSERT INTO public.litequeue_counters VALUES (5, 7, 9783, 1);
INSERT INTO public.litequeue_counters VALUES (5, 107, 9783, 1);
INSERT INTO public.litequeue_counters VALUES (2, 0, 9783, -2);
INSERT INTO public.litequeue_counters VALUES (2, 7, 9783, 2);
INSERT INTO public.litequeue_counters VALUES (2, 107, 9783, 2);
INSERT INTO public.litequeue_counters VALUES (1, 0, 9784, 7);
INSERT INTO public.litequeue_counters VALUES (4, 6, 9783, 1);
INSERT INTO public.litequeue_counters VALUES (4, 106, 9783, 1);
INSERT INTO public.litequeue_counters VALUES (1, 0, 9783, -7);
INSERT INTO public.litequeue_counters VALUES (1, 100, 9783, 1);
INSERT INTO public.litequeue_counters VALUES (8, 0, 9783, -1);
INSERT INTO public.litequeue_counters VALUES (8, 1, 9783, 0);
INSERT INTO public.litequeue_counters VALUES (8, 4, 9783, 1);
INSERT INTO public.litequeue_counters VALUES (9, 0, 9783, -1);
INSERT INTO public.litequeue_counters VALUES (9, 1, 9783, 0);
INSERT INTO public.litequeue_counters VALUES (9, 4, 9783, 1);
INSERT INTO public.litequeue_counters VALUES (4, 0, 9783, -7);
INSERT INTO public.litequeue_counters VALUES (1, 5, 9783, 1);
INSERT INTO public.litequeue_counters VALUES (1, 105, 9783, 1);
INSERT INTO public.litequeue_counters VALUES (1, 101, 9783, 1);
INSERT INTO public.litequeue_counters VALUES (7, 4, 9783, 0);
INSERT INTO public.litequeue_counters VALUES (1, 1, 9783, 0);
INSERT INTO public.litequeue_counters VALUES (1, 6, 9783, 5);
INSERT INTO public.litequeue_counters VALUES (1, 106, 9783, 5);
INSERT INTO public.litequeue_counters VALUES (2, 2, 9784, 2);
INSERT INTO public.litequeue_counters VALUES (6, 0, 9783, -1);
INSERT INTO public.litequeue_counters VALUES (6, 1, 9783, 0);
INSERT INTO public.litequeue_counters VALUES (6, 4, 9783, 1);
INSERT INTO public.litequeue_counters VALUES (7, 0, 9783, -1);
INSERT INTO public.litequeue_counters VALUES (7, 1, 9783, 0);
INSERT INTO public.litequeue_counters VALUES (7, 5, 9783, 1);
INSERT INTO public.litequeue_counters VALUES (7, 105, 9783, 1);
INSERT INTO public.litequeue_counters VALUES (7, 101, 9783, 1);
INSERT INTO public.litequeue_jobs VALUES (2, 2, 0, 0, 1798698996994636, NULL, NULL, NULL, 'shared', NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798698996994636, NULL, NULL, NULL, NULL, '{"n":5}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.litequeue_jobs VALUES (18, 10, 0, 0, 1798698997018586, NULL, NULL, NULL, 'note', NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798698997018586, NULL, NULL, NULL, NULL, '{"at":"2026-03-28T12:00:00+01:00"}', NULL, NULL, NULL, NULL, '{"details":{"at":{"zone":"Europe/Berlin"}},"checksum":2368955464}', NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.litequeue_jobs VALUES (19, 10, 0, 0, 1798698997019486, NULL, NULL, NULL, 'checksum', NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798698997019486, NULL, NULL, NULL, NULL, '{"at":"2026-03-28T12:00:00+01:00","padding":""}', NULL, NULL, NULL, NULL, '{"details":{"at":{"zone":"Europe/Berlin"}},"checksum":4092369440}', NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.litequeue_jobs VALUES (20, 10, 0, 0, 1798698997020252, NULL, NULL, NULL, 'checksum of a payload', NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798698997020252, NULL, NULL, NULL, 5047, '', NULL, NULL, NULL, NULL, '{"details":{"at":{"zone":"Europe/Berlin"}},"checksum":2121538008}', NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.litequeue_jobs VALUES (1, 1, 6, 0, 1798698996957469, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 0, 0, 0, NULL, NULL, 1798698996957469, NULL, 1798698997140632, 1798698997140751, NULL, '{"n":0}', NULL, NULL, NULL, '0', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.litequeue_jobs VALUES (3, 3, 2, 0, 1798702597150153, NULL, NULL, NULL, 'suspend', NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798698996998691, 1798698996998691, 1798698997146782, NULL, NULL, '{}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 'time:0:night: long');
INSERT INTO public.litequeue_jobs VALUES (4, 4, 4, 0, 1798698997159845, NULL, NULL, NULL, 'receive', NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798698997000479, 1798698997000479, 1798698997156734, NULL, NULL, '{"count":1}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 'message:0:word');
INSERT INTO public.litequeue_jobs VALUES (14, 8, 4, 0, 1798698997214607, NULL, NULL, NULL, 'borrowed', NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798698997014285, 1798698997014285, 1798698997211052, NULL, NULL, '{}', NULL, '{"done":0,"total":1,"message":null}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 'jobs:0:038966de9f6b9a901b20b4c6ca8b2a46');
INSERT INTO public.litequeue_jobs VALUES (7, 4, 4, 0, 1798698997177762, NULL, NULL, NULL, 'receive again', NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798698997005628, 1798698997005628, 1798698997172384, NULL, NULL, '{"count":3}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 'message:2:word');
INSERT INTO public.litequeue_jobs VALUES (5, 4, 4, 0, 1798698997164778, NULL, NULL, NULL, 'receive in time', NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798698997004276, 1798698997004276, 1798698997162551, NULL, NULL, '{"count":1,"timeout":"PT3600S"}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 'message:0:word');
INSERT INTO public.litequeue_jobs VALUES (6, 4, 4, 0, 1798698997170078, NULL, NULL, NULL, 'receive too late', NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798698997004981, 1798698997004981, 1798698997167387, NULL, NULL, '{"count":1,"timeout":"PT3600S"}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 'message:0:word');
INSERT INTO public.litequeue_jobs VALUES (9, 4, 6, 0, 1798698997008750, NULL, NULL, NULL, 'succeeded', NULL, NULL, NULL, 1, 0, 0, 0, NULL, NULL, 1798698997008750, NULL, 1798698997183282, 1798698997184540, NULL, '{"count":1}', NULL, NULL, NULL, '["done"]', NULL, NULL, NULL, NULL, NULL, NULL, 1, NULL);
INSERT INTO public.litequeue_jobs VALUES (15, 9, 4, 0, 1798698997220386, NULL, NULL, NULL, 'values', NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798698997015326, 1798698997015326, 1798698997216325, NULL, NULL, '{}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 'message:1:word');
INSERT INTO public.litequeue_jobs VALUES (23, 1, 5, 0, 1798698997202612, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 1, 0, 0, NULL, NULL, 1798698997202612, 1798698997202612, 1798698997240638, 1798698997240658, NULL, '{"n":-1}', NULL, NULL, '{"type":"ValueError","message":"negative","traceback":"Traceback (most recent call last):\n  File \"/srv/sample/tests/release/format2_workflows.py\", line 33, in double\n    raise ValueError(\"negative\")\nValueError: negative\n","module":"builtins"}', NULL, NULL, 12, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.litequeue_jobs VALUES (21, 1, 6, 0, 1798698997188217, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 0, 0, 0, NULL, NULL, 1798698997188217, NULL, 1798698997229454, 1798698997229471, NULL, '{"n":1}', NULL, NULL, NULL, '2', NULL, 10, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.litequeue_jobs VALUES (10, 5, 4, 0, 1798698997261797, NULL, NULL, NULL, 'gather', NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798698997010404, 1798698997010404, 1798698997251578, NULL, NULL, '{}', NULL, '{"done":0,"total":2,"message":null}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 'jobs:0:032f5277c0a5356608ef005590b59a7b');
INSERT INTO public.litequeue_jobs VALUES (22, 1, 6, 0, 1798698997197087, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 0, 0, 0, NULL, NULL, 1798698997197087, NULL, 1798698997236359, 1798698997236375, NULL, '{"n":1}', NULL, NULL, NULL, '2', NULL, 11, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.litequeue_jobs VALUES (24, 1, 6, 0, 1798698997207179, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 0, 0, 0, NULL, NULL, 1798698997207179, NULL, 1798698997245344, 1798698997245359, NULL, '{"n":4}', NULL, NULL, NULL, '8', NULL, 13, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.litequeue_jobs VALUES (25, 1, 6, 0, 1798698997225653, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 0, 0, 0, NULL, NULL, 1798698997225653, NULL, 1798698997248211, 1798698997248225, NULL, '{"n":1}', NULL, NULL, NULL, '2', NULL, 17, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.litequeue_jobs VALUES (26, 2, 0, 0, 1798698997259255, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798698997259255, NULL, NULL, NULL, NULL, '{"n":2}', NULL, NULL, NULL, NULL, NULL, 10, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.litequeue_jobs VALUES (27, 2, 0, 0, 1798698997259255, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798698997259255, NULL, NULL, NULL, NULL, '{"n":3}', NULL, NULL, NULL, NULL, NULL, 10, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.litequeue_jobs VALUES (13, 7, 5, 0, 1798698997246080, NULL, NULL, NULL, 'dead', NULL, NULL, NULL, 1, 1, 0, 0, NULL, NULL, 1798698997013239, 1798698997013239, 1798698997282472, 1798698997284268, NULL, '{}', NULL, '{"done":1,"total":1,"message":null}', '{"type":"ValueError","message":"broken","traceback":"Traceback (most recent call last):\n  File \"/srv/sample/tests/release/format2_workflows.py\", line 84, in fragile\n    raise ValueError(\"broken\")\nValueError: broken\n","module":"builtins"}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 'jobs:0:501376e57c8da536b2be29ebdc7dbeac');
INSERT INTO public.litequeue_jobs VALUES (11, 5, 4, 0, 1798698997270749, NULL, NULL, NULL, 'gather too late', NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798698997011107, 1798698997011107, 1798698997264225, NULL, NULL, '{"timeout":"PT3600S"}', NULL, '{"done":0,"total":2,"message":null}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 'jobs:0:5a2fb92d7208123d8efe010ba391caca');
INSERT INTO public.litequeue_jobs VALUES (28, 2, 2, 0, 4909098997268319, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798698997268319, NULL, NULL, NULL, NULL, '{"n":2}', NULL, NULL, NULL, NULL, NULL, 11, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.litequeue_jobs VALUES (29, 2, 2, 0, 4909098997268319, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798698997268319, NULL, NULL, NULL, NULL, '{"n":3}', NULL, NULL, NULL, NULL, NULL, 11, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.litequeue_jobs VALUES (12, 6, 4, 0, 1798698997279769, NULL, NULL, NULL, 'handled', NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798698997012178, 1798698997012178, 1798698997272808, NULL, NULL, '{}', NULL, '{"done":1,"total":1,"message":null}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 'message:0:word');
INSERT INTO public.litequeue_jobs VALUES (30, 2, 7, 0, 1798698997292306, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798698997292306, NULL, NULL, 1798698997405192, NULL, '{"n":2}', NULL, NULL, '{"type":"Cancelled","message":"Its parent, job 17, was cancelled, deleted or restarted.","traceback":"","module":null}', NULL, NULL, 17, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.litequeue_jobs VALUES (31, 2, 7, 0, 1798698997292306, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798698997292306, NULL, NULL, 1798698997405192, NULL, '{"n":3}', NULL, NULL, '{"type":"Cancelled","message":"Its parent, job 17, was cancelled, deleted or restarted.","traceback":"","module":null}', NULL, NULL, 17, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.litequeue_jobs VALUES (8, 4, 4, 0, 1798699357016824, NULL, NULL, NULL, 'timed out', NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798698997008091, 1798698997008091, 1798699357016824, NULL, NULL, '{"count":2,"timeout":"PT300S"}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 'message:1:word');
INSERT INTO public.litequeue_jobs VALUES (16, 4, 0, 0, 1798698997387491, NULL, NULL, NULL, 'woken', NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798698997016824, 1798698997016824, 1798698997222016, NULL, NULL, '{"count":1}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 'message:0:word');
INSERT INTO public.litequeue_jobs VALUES (17, 5, 7, 0, 1798698997294529, NULL, NULL, NULL, 'cancelled', NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 1798698997017421, 1798698997017421, 1798698997287373, 1798698997405192, NULL, '{}', NULL, '{"done":0,"total":2,"message":null}', '{"type":"Cancelled","message":"On request.","traceback":"","module":null}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 'jobs:0:e84efd35b07dc0854dc7ea773ebd9a60');
INSERT INTO public.litequeue_lanes VALUES (1, 'default', 'default', 'double', 0);
INSERT INTO public.litequeue_lanes VALUES (2, 'default', 'held', 'double', 0);
INSERT INTO public.litequeue_lanes VALUES (3, 'default', 'default', 'sleeper', 0);
INSERT INTO public.litequeue_lanes VALUES (4, 'default', 'default', 'listener', 0);
INSERT INTO public.litequeue_lanes VALUES (5, 'default', 'default', 'gatherer', 0);
INSERT INTO public.litequeue_lanes VALUES (6, 'default', 'default', 'forgiver', 0);
INSERT INTO public.litequeue_lanes VALUES (7, 'default', 'default', 'fragile', 0);
INSERT INTO public.litequeue_lanes VALUES (8, 'default', 'default', 'borrower', 0);
INSERT INTO public.litequeue_lanes VALUES (9, 'default', 'default', 'hoarder', 0);
INSERT INTO public.litequeue_lanes VALUES (10, 'default', 'held', 'zoned', 0);
INSERT INTO public.litequeue_messages VALUES (4, 'other', 0, 448680300822763333, 1798698997001126, 0, '"untaken"');
INSERT INTO public.litequeue_messages VALUES (16, 'word', 0, 4025869645996773662, 1798698997387491, 0, '"early"');
INSERT INTO public.litequeue_meta VALUES ('format', 1);
INSERT INTO public.litequeue_meta VALUES ('schedules', 0);
INSERT INTO public.litequeue_migrations VALUES (2);
INSERT INTO public.litequeue_needs VALUES (14, 2);
INSERT INTO public.litequeue_pauses VALUES ('default', 'held');
INSERT INTO public.litequeue_payloads VALUES (20, '{"at":"2026-03-28T12:00:00+01:00","padding":"éééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééé"}');
INSERT INTO public.litequeue_steps VALUES (3, 'yawn', 0, 'null', 1798698997147096);
INSERT INTO public.litequeue_steps VALUES (3, 'lie down', 1, 'null', 1798698997149821);
INSERT INTO public.litequeue_steps VALUES (4, 'ask 0', 0, 'null', 1798698997156939);
INSERT INTO public.litequeue_steps VALUES (5, 'ask 0', 0, 'null', 1798698997162747);
INSERT INTO public.litequeue_steps VALUES (6, 'ask 0', 0, 'null', 1798698997167868);
INSERT INTO public.litequeue_steps VALUES (7, 'ask 0', 0, 'null', 1798698997172667);
INSERT INTO public.litequeue_steps VALUES (7, 'ask 1', 1, 'null', 1798698997174427);
INSERT INTO public.litequeue_steps VALUES (7, 'ask 2', 2, 'null', 1798698997175999);
INSERT INTO public.litequeue_steps VALUES (8, 'ask 0', 0, 'null', 1798698997179809);
INSERT INTO public.litequeue_steps VALUES (9, 'ask 0', 0, 'null', 1798698997183475);
INSERT INTO public.litequeue_steps VALUES (10, 'first', 0, '{"spawned":[21]}', 1798698997188217);
INSERT INTO public.litequeue_steps VALUES (11, 'first', 0, '{"spawned":[22]}', 1798698997197087);
INSERT INTO public.litequeue_steps VALUES (12, 'doomed', 0, '{"spawned":[23]}', 1798698997202612);
INSERT INTO public.litequeue_steps VALUES (13, 'prepare', 0, 'null', 1798698997206849);
INSERT INTO public.litequeue_steps VALUES (13, 'child', 1, '{"spawned":[24]}', 1798698997207179);
INSERT INTO public.litequeue_steps VALUES (14, 'shared', 0, '{"spawned":[2]}', 1798698997211345);
INSERT INTO public.litequeue_steps VALUES (15, 'lookalike', 0, '{"spawned":[1,2]}', 1798698997216696);
INSERT INTO public.litequeue_steps VALUES (15, 'long', 1, '"éééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééé"', 1798698997217055);
INSERT INTO public.litequeue_steps VALUES (15, 'empty', 2, '{"spawned":[]}', 1798698997217475);
INSERT INTO public.litequeue_steps VALUES (15, 'more', 3, '{"spawned":[1],"by":"hand"}', 1798698997217768);
INSERT INTO public.litequeue_steps VALUES (16, 'ask 0', 0, 'null', 1798698997222189);
INSERT INTO public.litequeue_steps VALUES (17, 'first', 0, '{"spawned":[25]}', 1798698997225653);
INSERT INTO public.litequeue_steps VALUES (10, 'none', 1, '{"spawned":[]}', 1798698997258782);
INSERT INTO public.litequeue_steps VALUES (10, 'rest', 2, '{"spawned":[26,27]}', 1798698997259255);
INSERT INTO public.litequeue_steps VALUES (11, 'none', 1, '{"spawned":[]}', 1798698997267826);
INSERT INTO public.litequeue_steps VALUES (11, 'rest', 2, '{"spawned":[28,29]}', 1798698997268319);
INSERT INTO public.litequeue_steps VALUES (12, 'forgive', 1, 'null', 1798698997278069);
INSERT INTO public.litequeue_steps VALUES (17, 'none', 1, '{"spawned":[]}', 1798698997291828);
INSERT INTO public.litequeue_steps VALUES (17, 'rest', 2, '{"spawned":[30,31]}', 1798698997292306);
INSERT INTO public.litequeue_steps VALUES (8, 'ask 1', 1, 'null', 1798699357016824);
INSERT INTO public.litequeue_uniques VALUES ('ebc6a2c44619b8c15833e5dad84a741d', 0, 0);
INSERT INTO public.litequeue_uniques VALUES ('2ecf90c30129d814778962e8f5d57727', 0, 0);
INSERT INTO public.litequeue_uniques VALUES ('8ba1d948a960504d7df7572ae00eeaa1', 0, 0);
INSERT INTO public.litequeue_uniques VALUES ('6e367236ae6684ffb07ad4c62bb6c54f', 0, 0);
INSERT INTO public.litequeue_uniques VALUES ('8f85ba9fbcb752970b5ac543402229f6', 0, 0);
INSERT INTO public.litequeue_uniques VALUES ('e5cd8493ed05d099fabdde7c8278636a', 0, 0);
INSERT INTO public.litequeue_uniques VALUES ('45c24435ad9c9ddf8ded385b1761b3b9', 0, 0);
INSERT INTO public.litequeue_uniques VALUES ('df6d43465d44b96a774b54bdf5aa91a6', 0, 0);
INSERT INTO public.litequeue_uniques VALUES ('05f13d79719b826c458ef119bcf31fa5', 0, 0);
INSERT INTO public.litequeue_uniques VALUES ('e7773804ad05db5f20687575dba20a6e', 0, 0);
INSERT INTO public.litequeue_uniques VALUES ('6ba78f5e19bb975891f3c6d7f5ff09bb', 0, 0);
INSERT INTO public.litequeue_uniques VALUES ('0f57dd95ba15e1a74086ba822105d99c', 0, 0);
INSERT INTO public.litequeue_uniques VALUES ('216dc6a2c1be04d2329cfe3863f51ede', 0, 0);
INSERT INTO public.litequeue_uniques VALUES ('646bdc55aec7c52700a35eebe7b6c205', 0, 0);
INSERT INTO public.litequeue_uniques VALUES ('14fdf646df1e85d60d8c3d544d29c41d', 0, 0);
INSERT INTO public.litequeue_uniques VALUES ('2b857b65ff2cf5feb1b67d2275986b1a', 0, 0);
INSERT INTO public.litequeue_uniques VALUES ('32ad73f50636bb7647d3fa14ce901d20', 0, 0);
INSERT INTO public.litequeue_uniques VALUES ('89151344a1bcae7695371dc8cfe6bf5b', 0, 0);
INSERT INTO public.litequeue_uniques VALUES ('514b942029e45cba297a5ac66165e335', 0, 0);
INSERT INTO public.litequeue_waits VALUES (14, 2, 0, 0, 1);
INSERT INTO public.litequeue_waits VALUES (10, 26, 0, 0, 1);
INSERT INTO public.litequeue_waits VALUES (10, 27, 0, 0, 1);
INSERT INTO public.litequeue_waits VALUES (11, 28, 0, 0, 1);
INSERT INTO public.litequeue_waits VALUES (11, 29, 0, 0, 1);
SELECT pg_catalog.setval('public.litequeue_jobs_id_seq', 32, true);
SELECT pg_catalog.setval('public.litequeue_lanes_id_seq', 10, true);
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
