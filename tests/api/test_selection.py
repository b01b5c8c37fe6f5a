"""Finding jobs by filters, grouping their errors, and acting on what was counted."""

import pytest

from litequeue import ErrorGroup, State
from litequeue.api.inspector import Inspector, Preview, Reach
from litequeue.model.filters import Filters
from litequeue.store import job_rows
from litequeue.store.queries import search
from tests.api.helpers import at, execute, refused, states


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(search, "_SLICE", 3)
    monkeypatch.setattr(search, "_FIRST_SLICE", 2)
    monkeypatch.setattr(search, "_READ_SECONDS", 0)
    monkeypatch.setattr(job_rows, "MOST_ROWS", 2)


def ids(lq, **filters):
    found = [job.id for job in lq.jobs(**filters)]
    assert lq.select(**filters).count() == len(found)
    return found


def test_search_finds_a_text_in_the_key_the_arguments_or_meta_in_any_case(lq, echo):
    jobs = [
        echo.using(key="order-MÜLLER").enqueue(),
        echo.enqueue({"name": "Frau Müller"}),
        echo.using(meta={"customer": "müller"}).enqueue(),
        echo.enqueue("x" * 5000 + "müLLer"),
    ]
    echo.enqueue("Miller, Möller, Muller")
    assert ids(lq, search="Müller") == [job.id for job in reversed(jobs)]
    assert [job.id for job in lq.jobs(search="müller", limit=2, before_id=4)] == [3, 2]
    assert ids(lq, search="müller", task="other") == []


def test_search_takes_every_character_literally(lq, echo):
    texts = [
        "5%",
        "a_b",
        "a*b",
        "a?b",
        "[ab]",
        "a.b",
        "a^b",
        "a\\b",
        'a"b',
        "a'b",
        "a\nb",
        "a+b|$x",
    ]
    texts += ["ΟΔΟΣ", "日本", "a(b{"]
    wanted = {text: [echo.enqueue(text).id, echo.using(key=text).enqueue().id] for text in texts}
    echo.enqueue("axb 55 a ab")
    assert {text: sorted(ids(lq, search=text.swapcase())) for text in texts} == wanted


def test_error_is_looked_for_in_the_type_and_the_message_and_not_the_traceback(lq, fail):
    quoted, plain = fail.enqueue('no "Route" to C:\\'), fail.enqueue()
    lq.run_due(raise_errors=False)
    assert ids(lq, error='"route" to c:\\') == [quoted.id]
    assert ids(lq, error="runtimeerror") == [plain.id, quoted.id]
    assert ids(lq, error="RuntimeError: broken") == [plain.id]
    assert ids(lq, error="Traceback") == ids(lq, error="message") == ids(lq, error="raise") == []


def test_the_other_filters_combine_whichever_index_serves_them(lq, frozen, echo, fail):
    lq.schedules.add("nightly", echo, 3600)
    for _ in range(12):
        echo.enqueue()
    early = fail.enqueue()
    lq.run_due(raise_errors=False)
    frozen.tick(60)
    late, run = fail.using(namespace="acme").enqueue(), lq.schedules.run_now("nightly")
    lq.run_due(raise_errors=False)
    due, later = echo.using(delay=1).enqueue("soon"), echo.using(delay=99).enqueue("soon")
    frozen.tick(2)
    execute(lq, "UPDATE litequeue_jobs SET parent = 1, sequence = 's' WHERE id IN (2, 13)")
    assert ids(lq, finished_since=at(60)) == [run.id, late.id]
    assert ids(lq, finished_since=at(60), state="dead") == [late.id]
    assert ids(lq, finished_before=at(60), state="dead") == [early.id]
    assert ids(lq, error="broken", namespace="acme") == [late.id]
    assert ids(lq, error="broken", since=at(1)) == [late.id]
    assert ids(lq, schedule="nightly") == ids(lq, schedule="nightly", state="succeeded") == [run.id]
    assert ids(lq, parent=1) == ids(lq, sequence="s") == [13, 2]
    assert ids(lq, parent=1, state="dead") == [13]
    assert ids(lq, search="soon", state="ready") == [due.id]
    assert ids(lq, search="soon", state="scheduled") == [later.id]


def test_a_queue_with_a_namespace_selects_nothing_outside_it(make_lq, fail):
    ours, theirs = fail.using(namespace="acme").enqueue(), fail.enqueue()
    assert make_lq(namespace="acme").select().delete() == 1
    assert theirs.info().state == "ready"
    with refused(LookupError, "no job"):
        ours.info()


def test_a_bad_filter_is_refused_where_it_is_given(lq):
    with refused(ValueError, "search must have 1 to 500"):
        lq.select(search="")
    with refused(TypeError, "parent must be an integer"):
        lq.jobs(parent="1")
    with pytest.raises(TypeError, match="unexpected keyword argument 'serach'"):
        lq.select(serach="x")


@pytest.mark.parametrize("name", Filters.__annotations__)
def test_a_filter_that_is_none_lists_any_job_and_acts_on_none(lq, echo, fail, name):
    dead = fail.enqueue()
    lq.run_due(raise_errors=False)
    ready, chosen = echo.enqueue(), lq.select(**{name: None})
    assert ids(lq, **{name: None}) == [ready.id, dead.id]
    assert (chosen.count(), len(chosen.errors())) == (2, 1)
    for action in chosen.retry, chosen.cancel, chosen.delete:
        with refused(ValueError, f"{name} is None.*leave that filter out"):
            action()
    assert states(dead, ready) == ["dead", "ready"]


def test_a_queues_actions_refuse_none_too(lq, echo, fail):
    dead = fail.enqueue()
    lq.run_due(raise_errors=False)
    ready, queue = echo.enqueue(), lq.queue("default")
    for action in queue.purge, queue.retry_dead:
        with refused(ValueError, "task is None"):
            action(task=None)
    assert states(dead, ready) == ["dead", "ready"]


def test_errors_are_grouped_by_task_and_type_with_the_latest_message(lq, frozen, echo, fail):
    @lq.task(name="flaky", retries=1, backoff=lambda failures: 3600)
    def flaky():
        raise KeyError("k")

    fail.using(delay=20).enqueue("latest, though its id is the lowest")
    fail.using(namespace="acme").enqueue("first")
    echo.enqueue().cancel()
    lq.run_due(raise_errors=False)
    frozen.tick(20)
    flaky.enqueue()
    lq.run_due(raise_errors=False)
    assert lq.select().errors() == [
        ErrorGroup("fail", "RuntimeError", "latest, though its id is the lowest", 2, at(0), at(20)),
        ErrorGroup("flaky", "KeyError", "'k'", 1, at(20), at(20)),
    ]
    assert [each.type for each in lq.select(state="cancelled").errors()] == ["Cancelled"]
    assert [each.message for each in lq.select(error="first").errors()] == ["first"]
    group = Inspector(lq).narrowed(lq.select(task="flaky"), error_type="KeyError")
    assert (group.count(), Inspector(lq).narrowed(lq.select(), error_type="Key").count()) == (1, 0)


def test_an_action_touches_only_jobs_that_were_counted_and_still_match(lq, echo, fail):
    dies_later = fail.using(delay=3600).enqueue()
    revived, *dead = [fail.enqueue() for _ in range(6)]
    lq.run_due(raise_errors=False)
    chosen = lq.select(state="dead")
    assert chosen.count() == 6
    dies_later.retry()
    newer = fail.enqueue()
    lq.run_due(raise_errors=False)
    revived.retry()
    assert chosen.delete() == len(dead)
    assert [job.id for job in lq.jobs()] == [newer.id, revived.id, dies_later.id]


def test_retry_revives_a_chain_in_order_and_skips_a_job_whose_key_is_taken(lq, echo, fail):
    dead, taken = fail.enqueue(), fail.using(key="k").enqueue()
    done = echo.enqueue()
    lq.run_due(raise_errors=False)
    holder = echo.using(key="k", delay=60).enqueue()
    chain = [echo.enqueue()]
    for _ in range(4):
        chain.append(echo.using(after=chain[-1]).enqueue())
    chain[0].cancel()
    assert lq.select().retry() == 7
    assert states(dead, taken, done, holder) == ["ready", "dead", "succeeded", "ready"]
    assert states(*chain) == ["ready", *["scheduled"] * 4]
    assert (lq.stats().ready, lq.stats().scheduled, lq.stats().dead) == (3, 4, 1)


def test_retry_counts_only_the_jobs_that_it_changed(lq, echo):
    first = echo.using(sequence="s").enqueue()
    echo.using(after=first).enqueue(), echo.using(sequence="s").enqueue()
    before = lq.jobs()
    assert (lq.select().retry(), lq.jobs()) == (0, before)
    echo.using(after=first, delay=3600).enqueue()
    assert [lq.select().retry(), lq.select().retry()] == [1, 0]


@pytest.mark.parametrize("action", ["cancel", "delete"])
def test_a_preview_says_how_many_other_jobs_would_be_cancelled(lq, echo, action):
    first = echo.enqueue("chosen")
    second = echo.using(after=first).enqueue("chosen")
    other = echo.using(after=[first, second]).enqueue()
    last, bystander = echo.using(after=other).enqueue(), echo.enqueue()
    chosen = lq.select(search="chosen")
    plan = Inspector(lq).preview(chosen, action)
    assert (plan.ids, plan.also_cancelled) == ([first.id, second.id], 2)
    late = echo.enqueue("chosen")
    assert Inspector(lq).carry_out(chosen, action, plan.ids) == 2
    assert states(other, last, bystander, late) == ["cancelled", "cancelled", "ready", "ready"]


@pytest.mark.parametrize("filters", [{}, {"key": "k"}, {"sequence": "s"}, {"search": "x"}])
def test_filters_that_leave_no_state_match_no_job(lq, echo, filters):
    job = echo.using(key="k", sequence="s").enqueue("x")
    echo.using(after=job).enqueue()
    dead = lq.select(state="dead", **filters)
    for only in None, [job.id]:
        assert Inspector(lq).preview(dead, "cancel", only) == Preview("cancel", [], Reach())
    assert dead.cancel() == Inspector(lq).carry_out(dead, "cancel", [job.id]) == 0
    none = Inspector(lq).narrowed(dead, states=[State.READY])
    assert (none.count(), Inspector(lq).newest(none, 10), none.errors()) == (0, [], [])


def test_the_oldest_matches_stay_below_before_id(lq, echo):
    first, second = echo.enqueue(), echo.enqueue()
    assert Inspector(lq).oldest_from(lq.select(before_id=second.id), 1, 10) == [first.id]
    assert Inspector(lq).oldest_from(lq.select(before_id=0), 1, 10) == []


def test_a_running_job_is_asked_to_stop_and_never_deleted(lq, latch):
    job = lq.task(latch.hold, name="hold").enqueue()
    lq.start()
    latch.entered()
    assert (lq.select().delete(), job.info().cancel_requested) == (0, False)
    assert (lq.select().cancel(), job.info().cancel_requested) == (1, True)
