"""The routes, and the one path that every request takes: guards, a view, then the headers."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from litequeue.api.lite_queue import LiteQueue
from litequeue.dashboard import actions, controls, guards, monitoring, pages, render
from litequeue.dashboard.request import MOST_FIELDS, PageRequest, read_form
from litequeue.model import checks
from litequeue.model.errors import DuplicateJob, LiteQueueError

View = Callable[[PageRequest], Response]

# Names may hold any character, so they travel in the query and never in the path.
_PAGES: dict[str, View] = {
    "/": pages.home,
    "/attention": pages.all_notices,
    "/queues": pages.queues,
    "/queue": pages.queue,
    "/tasks": pages.tasks,
    "/task": pages.task,
    "/jobs": pages.jobs,
    "/errors": pages.errors,
    "/find": pages.find,
    "/jobs/{id}": pages.job,
    "/jobs/{id}/text": pages.whole_text,
    "/schedules": pages.schedules,
    "/schedule": pages.schedule,
    "/limits": pages.limits,
    "/workers": pages.workers,
    "/worker": pages.worker,
    "/metrics": monitoring.metrics,
    "/login": PageRequest.go_back,  # A wrong token leaves this in the address bar.
}
_ACTIONS: dict[str, actions.ActionView] = {
    "/jobs/{id}/retry": actions.retry_job,
    "/jobs/{id}/cancel": actions.cancel_job,
    "/jobs/{id}/delete": actions.delete_job,
    "/jobs/{id}/send": actions.send_message,
    "/jobs/{id}/pause": controls.pause_job,
    "/jobs/{id}/resume": controls.resume_job,
    "/jobs/{id}/priority": controls.set_priority,
    "/jobs/{id}/forget": controls.forget_and_retry,
    "/selection/pause": partial(controls.steer_selection, "pause"),
    "/selection/resume": partial(controls.steer_selection, "resume"),
    "/selection/priority": partial(controls.steer_selection, "update"),
    "/selection/retry": partial(actions.act_on_selection, "retry"),
    "/selection/cancel": partial(actions.act_on_selection, "cancel"),
    "/selection/delete": partial(actions.act_on_selection, "delete"),
    "/retry-dead": actions.retry_dead,
    "/purge": actions.purge,
    "/queue/pause": actions.pause_queue,
    "/queue/resume": actions.resume_queue,
    "/schedule/pause": actions.pause_schedule,
    "/schedule/resume": actions.resume_schedule,
    "/schedule/run": actions.run_schedule,
    "/schedule/remove": actions.remove_schedule,
    "/schedule/retime": controls.retime_schedule,
    "/schedule/reset": controls.reset_schedule,
    "/limit/set": controls.set_limit,
    "/limit/reset": controls.reset_limit,
    "/limit/release": controls.release_holds,
    "/task/enqueue": controls.enqueue,
}
#: Room for the ids of the most jobs that can be counted, or for a large message.
_LONGEST_FORM = 16 << 20


def build(
    lq: LiteQueue,
    *,
    token: str | None,
    read_only: bool,
    public: bool,
    check_host: bool = False,
    token_in_address: bool = False,
) -> Starlette:
    """With `check_host`, a request's Host must be a loopback one.

    With `token_in_address`, `?token=` signs in. That is only for a token that ends with the
    process, because browsers and proxies keep the addresses that they see.
    """
    if not isinstance(lq, LiteQueue):
        raise checks.wrong_type("lq", "a LiteQueue", lq)
    request_of = partial(
        PageRequest, lq, guards.check_token(token, public), checks.flag("read_only", read_only)
    )

    def route(
        method: str,
        path: str,
        view: Callable[[PageRequest], Awaitable[Response]],
        for_anyone: bool = False,
    ) -> Route:
        async def answer(request: PageRequest) -> Response:
            guards.check_source(request.http, check_host)
            if token_in_address and path == "/" and "token" in request.query:
                return guards.sign_in_with(request, request.query["token"])
            if for_anyone or await guards.is_signed_in(request):
                return await view(request)
            return guards.challenge(request)

        async def endpoint(http: Request) -> Response:
            return guards.harden(await answer(request_of(http)))

        return Route(path, endpoint, methods=[method])

    async def refuse(http: Request, error: Exception) -> Response:
        response = render.problem(request_of(http), *_explain(error))
        response.headers.update(getattr(error, "headers", None) or {})
        return guards.harden(response)

    def threaded(view: View) -> Callable[[PageRequest], Awaitable[Response]]:
        return lambda request: run_in_threadpool(view, request)

    async def perform(action: actions.ActionView, request: PageRequest) -> Response:
        if request.read_only:
            raise HTTPException(403, "This dashboard is read-only, so nothing was changed.")
        # Only these take free text, of which every byte may be escaped.
        is_free = action in (actions.send_message, controls.enqueue)
        escapes = actions.longest_message(request) if is_free else MOST_FIELDS
        form = await read_form(request.http, _LONGEST_FORM, escapes)
        return await run_in_threadpool(actions.perform, action, replace(request, form=form))

    routes = [
        *(route("GET", path, threaded(view)) for path, view in _PAGES.items()),
        *(route("POST", path, partial(perform, action)) for path, action in _ACTIONS.items()),
        route("GET", "/healthz", threaded(monitoring.healthz), for_anyone=True),
        # The sign-in form needs its style sheet.
        route("GET", "/static/{name}", threaded(render.asset), for_anyone=True),
        route("POST", "/login", guards.sign_in, for_anyone=True),
        route("POST", "/logout", threaded(guards.sign_out), for_anyone=True),
    ]
    return Starlette(
        routes=routes,
        middleware=[Middleware(guards.with_short_heads)],
        exception_handlers={HTTPException: refuse, LiteQueueError: refuse},
    )


def _explain(error: Exception) -> tuple[int, str]:
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    if isinstance(error, LookupError):
        return 404, str(error)
    if isinstance(error, DuplicateJob):
        return 409, str(error)
    return 400 if isinstance(error, ValueError) else 503, str(error)
