"""The dashboard's permissions. Django creates and keeps permissions only for a model."""

from typing import Any

from django.db import models


class _NoRows(models.Manager):
    def get_queryset(self) -> Any:
        # `dumpdata` reads every model, even one that has no table.
        return super().get_queryset().none()


class QueuePermissions(models.Model):
    id = models.IntegerField(primary_key=True)
    objects = _NoRows()

    class Meta:
        managed = False
        base_manager_name = "objects"
        verbose_name = "queue"
        default_permissions = ()
        permissions = (
            ("view_queue", "Can view the queue, with every job's arguments and results"),
            ("change_queue", "Can change the queue: retry, cancel, delete, pause and send"),
        )
