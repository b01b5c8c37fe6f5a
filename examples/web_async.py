"""A FastAPI app whose signup and welcome call commit together, with the dashboard at /jobs/.

    export LITEQUEUE_TOKEN=$(python -c "import secrets; print(secrets.token_urlsafe())")
    export MAIL_API=http://localhost:8025
    uvicorn --app-dir examples --timeout-graceful-shutdown 2 web_async:app

Sign up at http://localhost:8000/, and that page follows your jobs, whichever process runs them.
It needs fastapi, uvicorn, httpx, aiosqlite, greenlet and the dashboard extra. Mail is posted to
MAIL_API, and tried again while that is down. The dashboard asks for the token.
"""

import json
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

import httpx
from fastapi import Cookie, FastAPI, HTTPException, Response
from fastapi.responses import HTMLResponse, StreamingResponse
from sqlalchemy import select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from litequeue import LiteQueue, current_job
from litequeue.dashboard import asgi_app

# Requests and jobs share this pool and this client, as both run on the server's event loop.
engine = create_async_engine("sqlite+aiosqlite:///app.db")
mail_api = httpx.AsyncClient(base_url=os.environ["MAIL_API"])
Session = async_sessionmaker(engine, expire_on_commit=False)
lq = LiteQueue("app.db")


class Base(DeclarativeBase):
    pass


class User(Base):
    __tablename__ = "users"
    id: Mapped[int] = mapped_column(primary_key=True)
    email: Mapped[str] = mapped_column(unique=True)
    token: Mapped[str] = mapped_column(unique=True, default=lambda: secrets.token_urlsafe())


@lq.task(name="welcome", queue="mail", rate_limit="10/s", retries=5)
async def welcome(user_id: int) -> None:
    async with Session() as session:
        user = await session.get_one(User, user_id)
    response = await mail_api.post(
        "/send",
        json={"to": user.email, "subject": "Welcome"},
        headers={"Idempotency-Key": current_job().idempotency_key},  # A retry sends no second mail.
    )
    response.raise_for_status()


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    # The worker comes last, so that its jobs end before the client is closed.
    async with mail_api, lq.serving(coroutines=100):
        yield
    await engine.dispose()


app = FastAPI(lifespan=lifespan)
app.mount("/jobs", asgi_app(lq, token=os.environ["LITEQUEUE_TOKEN"]))


@app.post("/signup", status_code=201)
async def signup(email: str, response: Response) -> dict[str, int]:
    async with Session.begin() as session:
        session.add(user := User(email=email))
        try:
            await session.flush()
        except IntegrityError:
            raise HTTPException(409, "That address has signed up already.") from None
        # No user without a mail, and no mail without a user, wherever the process dies.
        job = await welcome.using(connection=session, meta={"user": user.id}).aenqueue(user.id)
    response.set_cookie("user", user.token, httponly=True, samesite="strict")
    return {"user": user.id, "job": job.id}


@app.get("/my-jobs")
async def my_jobs(user: Annotated[str, Cookie()] = "") -> StreamingResponse:
    """Server-sent events, each with the whole list. The stream ends when the browser leaves."""
    async with Session() as session:
        user_id = await session.scalar(select(User.id).where(User.token == user))
    if user_id is None:
        raise HTTPException(401, "Sign up first.")

    async def events() -> AsyncIterator[str]:
        async for jobs in lq.awatch(meta={"user": user_id}, order="next", limit=20):
            rows = [{"id": job.id, "task": job.task, "state": job.state} for job in jobs]
            yield f"data: {json.dumps(rows)}\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")


@app.get("/", response_class=HTMLResponse)
async def home() -> str:
    return """<!doctype html>
    <title>My jobs</title>
    <form><input name="email" type="email" required> <button>Sign up</button></form>
    <pre></pre>
    <script>
      const form = document.querySelector("form"), list = document.querySelector("pre");
      form.onsubmit = async (event) => {
        event.preventDefault();
        const query = new URLSearchParams(new FormData(form));
        const answer = await fetch(`/signup?${query}`, {method: "POST"});
        if (answer.ok) location.reload();
        else list.textContent = (await answer.json()).detail;
      };
      new EventSource("/my-jobs").onmessage = ({data}) => {
        list.textContent = JSON.parse(data).map((job) => `${job.task}: ${job.state}`).join("\\n");
      };
    </script>"""


@app.get("/mail-api")
async def mail_api_is_up() -> bool:
    return (await mail_api.get("/")).is_success
