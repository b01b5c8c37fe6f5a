from tests.django_app.test_project import PYTEST

SETTINGS = """
import django
DATABASES["other"] = {"ENGINE": "django.db.backends.sqlite3", "NAME": BASE_DIR / "other.db"}
_package = "django.tasks" if django.VERSION >= (6,) else "django_tasks"
TASKS["dummy"] = {"BACKEND": f"{_package}.backends.dummy.DummyBackend"}
"""


def test_workflows_beside_djangos_transactions_and_tasks(project):
    project.configure(SETTINGS)
    assert " passed" in project.python(*PYTEST, "-p", "no:django", "shop/in_workflows.py")


def test_a_projects_tests_can_use_eager_and_crashes(project):
    assert "Ran 10 tests" in project.manage("test", "shop.with_test_helpers", "--noinput")
