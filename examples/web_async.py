"""A FastAPI app whose signup and welcome call commit together, with the dashboard at /jobs/.

    export LITEQUEUE_TOKEN=$(python -c "import secrets; print(secrets.token_urlsafe())")
    export MAIL_API=http://localhost:8025
    uvicorn --app-dir examples web_async:app
    curl -X POST 'localhost:8000/signup?email=reader@example.org'

It needs fastapi, uvicorn, httpx, aiosqlite, greenlet and the dashboard extra. Mail is posted to
MAIL_API, and tried again while that is down. The dashboard asks for the token.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx
from fastapi import FastAPI, HTTPException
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
async def signup(email: str) -> dict[str, int]:
    async with Session.begin() as session:
        session.add(user := User(email=email))
        try:
            await session.flush()
        except IntegrityError:
            raise HTTPException(409, "That address has signed up already.") from None
        # No user without a mail, and no mail without a user, wherever the process dies.
        job = await welcome.using(connection=session).aenqueue(user.id)
    return {"user": user.id, "job": job.id}


@app.get("/mail-api")
async def mail_api_is_up() -> bool:
    return (await mail_api.get("/")).is_success
