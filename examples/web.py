"""A Flask app whose signup and welcome mail commit together, with the dashboard at /jobs/.

    export LITEQUEUE_TOKEN=$(python -c "import secrets; print(secrets.token_urlsafe())")
    flask --app examples/web.py run
    curl -d email=reader@example.org localhost:5000/signup

It needs flask, flask-sqlalchemy and the dashboard extra. Mail is written to the folder outbox/.
The dashboard asks for the token.
"""

import os
from email.message import EmailMessage
from pathlib import Path

from flask import Flask, request
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Mapped, mapped_column
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from litequeue import LiteQueue
from litequeue.dashboard import wsgi_app

db = SQLAlchemy()
lq = LiteQueue()


class User(db.Model):
    id: Mapped[int] = mapped_column(primary_key=True)
    email: Mapped[str] = mapped_column(unique=True)


@lq.task(name="welcome", queue="mail", rate_limit="10/s", retries=5)
def welcome(user_id: int) -> None:
    mail = EmailMessage()
    mail["To"], mail["Subject"] = db.get_or_404(User, user_id).email, "Welcome"
    mail.set_content("Thank you for signing up.")
    Path("outbox").mkdir(exist_ok=True)
    Path(f"outbox/{user_id}.eml").write_bytes(bytes(mail))


def signup() -> tuple[dict[str, object], int]:
    user = User(email=request.form["email"])
    db.session.add(user)
    try:
        db.session.flush()
    except IntegrityError:
        return {"error": "That address has signed up already."}, 409
    # No user without a mail, and no mail without a user, wherever the process dies.
    job = welcome.using(connection=db.session).enqueue(user.id)
    db.session.commit()
    return {"user": user.id, "job": job.id}, 201


def create_app() -> Flask:
    app = Flask(__name__)
    app.config["SQLALCHEMY_DATABASE_URI"] = url = f"sqlite:///{Path('app.db').resolve()}"
    app.add_url_rule("/signup", view_func=signup, methods=["POST"])
    db.init_app(app)
    with app.app_context():
        db.create_all()
    dashboard = wsgi_app(lq, token=os.environ["LITEQUEUE_TOKEN"])
    app.wsgi_app = DispatcherMiddleware(app.wsgi_app, {"/jobs": dashboard})
    lq.around(lambda job: app.app_context())
    lq.open(url).start(threads=2)
    return app
