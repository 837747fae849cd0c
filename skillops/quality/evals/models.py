from typing import Any

import msgspec
from django.db import models
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy

from skillops import clock
from skillops.accounts.models import AuditActions, Project, User
from skillops.core.jobs import Job
from skillops.registry.models import Version


class Case(models.Model):
    """A request with its right answer. It is a complete copy, so it outlives its trace."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="cases")
    request = models.TextField()
    history = models.JSONField(default=list)  # as in `suspects.models.Choice`
    candidates = models.JSONField(default=list)  # empty is the whole catalogue
    expected_skill = models.TextField(blank=True)  # empty where none should be called
    expected_params = models.TextField(blank=True)  # JSON text; empty is not scored
    # For a negative case, the skill that must not be chosen. The case is listed under that skill too.
    negative_for = models.TextField(blank=True)
    note = models.TextField(blank=True)
    digest = models.CharField(max_length=64)  # of the request, history and candidates
    trace_id = models.TextField(blank=True)
    user_id = models.TextField(blank=True)  # an end user who asked it; each `Contribution` names its own
    created_by = models.ForeignKey(User, models.PROTECT, related_name="+")
    created_at = models.DateTimeField(default=clock.now)

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["project", "digest"], name="one_case_per_request")]

    def __str__(self) -> str:
        return self.request[:80]


class Contribution(models.Model):
    """What one verdict, import or edit added to a case, kept so that an undo or erasure can take it back."""

    case = models.ForeignKey(Case, models.CASCADE, related_name="contributions")
    # Whether it brought the request itself, unlike an edit of the existing case.
    is_origin = models.BooleanField(default=False)
    trace_id = models.TextField(blank=True)
    user_id = models.TextField(blank=True)
    batch = models.CharField(max_length=32, blank=True, db_index=True)  # the verdict that made it, if any
    undone = models.BooleanField(default=False)  # kept, since an erasure must know whose words the case has
    answer = models.JSONField(default=dict)  # empty, or `expected_skill` and any more of `case_fields.ANSWER`
    note = models.TextField(blank=True)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"contribution {self.pk} to case {self.case_id}"


class Router(models.Model):
    """The settings of the router that evals ask. The newest row is in force, and past runs keep theirs."""

    class Kind(models.TextChoices):
        OFFLINE = "offline", _("Built-in offline router (an approximation)")
        OPENAI = "openai", _("Your model, through an OpenAI-compatible endpoint")
        HTTP = "http", _("Your own HTTP router")

    class Blocking(models.TextChoices):
        AUTO = "auto", _("Yes, unless the router is the offline one")
        ON = "on", _("Always")
        OFF = "off", pgettext_lazy("rule", "Never")

    project = models.ForeignKey(Project, models.CASCADE, related_name="routers")
    kind = models.CharField(max_length=16, choices=Kind, default=Kind.OFFLINE)
    url = models.TextField(blank=True)
    model = models.TextField(blank=True)
    system_prompt = models.TextField(blank=True)
    key = models.TextField(blank=True)  # blanked once the row is replaced and no run needs it
    concurrency = models.PositiveSmallIntegerField(default=4)
    timeout_s = models.PositiveSmallIntegerField(default=30)
    blocking = models.CharField(max_length=8, choices=Blocking, default=Blocking.AUTO)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return self.model or str(self.Kind(self.kind).label)

    @property
    def identity(self) -> tuple[str, ...]:
        """The settings that can change an answer."""
        return str(self.kind), self.url, self.model, self.system_prompt

    @property
    def is_approximation(self) -> bool:
        return self.kind == self.Kind.OFFLINE

    @property
    def blocks(self) -> bool:
        if self.blocking == self.Blocking.AUTO:
            return not self.is_approximation
        return self.blocking == self.Blocking.ON


class Snapshot(models.Model):
    """A catalogue as a router sees it, kept once however many runs use it."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="+")
    digest = models.CharField(max_length=64)
    content = models.TextField()  # text, which keeps the order of a schema's properties
    redacted = models.BooleanField(default=False)  # by an erasure, or by masking

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "digest"], name="one_snapshot_per_digest")]

    def __str__(self) -> str:
        return self.digest[:12]

    @property
    def tools(self) -> dict[str, dict[str, Any]]:
        return msgspec.json.decode(self.content)


class Run(Job):
    """An eval: the job that routes all of a project's cases before and after a change."""

    class Result(models.TextChoices):
        RUNNING = "running", pgettext_lazy("eval", "Running")
        PASSED = "passed", pgettext_lazy("eval", "Passed")
        REGRESSED = "regressed", pgettext_lazy("eval", "Regressed")
        MEASURED = "measured", pgettext_lazy("eval", "Measured")  # there was no change to judge
        INCOMPLETE = "incomplete", pgettext_lazy("eval", "Incomplete")
        NOT_EVALUATED = "not_evaluated", pgettext_lazy("eval", "Not evaluated")

    UNFINISHED = models.Q(result=Result.RUNNING)
    FAILED = {"result": Result.INCOMPLETE}

    project = models.ForeignKey(Project, models.CASCADE, related_name="eval_runs")
    cause = models.CharField(max_length=200)
    requested_by = models.ForeignKey(User, models.PROTECT, null=True, related_name="+")
    requested_at = models.DateTimeField(default=clock.now)
    versions = models.ManyToManyField(Version, related_name="eval_runs")
    changed = models.JSONField(default=list)  # the names of the skills that differ
    old = models.ForeignKey(Snapshot, models.CASCADE, related_name="+")
    new = models.ForeignKey(Snapshot, models.CASCADE, related_name="+")
    old_router = models.ForeignKey(Router, models.CASCADE, related_name="+")
    router = models.ForeignKey(Router, models.CASCADE, related_name="+")
    # Whether it checks a change that was already live: `new`, not `old`, was the catalogue at the request.
    looks_back = models.BooleanField(default=False)
    quotes = models.JSONField(null=True)  # from `quotes.find`; null where they were not recorded

    result = models.CharField(max_length=16, choices=Result, default=Result.RUNNING)
    started_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)
    to_ask = models.PositiveIntegerField(default=0)  # questions that are still to be put to the router
    failures = models.JSONField(default=dict)  # while it runs, why each question has no answer
    cases_digest = models.CharField(max_length=64, blank=True)
    cases = models.PositiveIntegerField(default=0)
    before = models.JSONField(null=True)  # see `scoring.summarise`
    after = models.JSONField(null=True)
    fixed = models.PositiveIntegerField(default=0)
    broken = models.PositiveIntegerField(default=0)
    stolen = models.PositiveIntegerField(default=0)  # among the broken
    errors = models.PositiveIntegerField(default=0)

    class Meta:
        ordering = ["-id"]
        indexes = [models.Index(fields=["result", "project"])]

    def __str__(self) -> str:
        return f"eval {self.pk}"

    @property
    def is_finished(self) -> bool:
        return self.result != self.Result.RUNNING

    @property
    def compares(self) -> bool:
        """Whether its two sides differ, in catalogue or in router."""
        return self.old_id != self.new_id or self.old_router.identity != self.router.identity

    @property
    def duration_ms(self) -> float | None:
        if not (self.started_at and self.finished_at):
            return None
        return (self.finished_at - self.started_at).total_seconds() * 1000


class Outcome(models.Model):
    """The result of a case that failed before a run's change, after it, or both."""

    class Kind(models.TextChoices):
        """In the order in which they are listed."""

        STOLEN = "stolen", pgettext_lazy("eval", "Stolen")
        BROKEN = "broken", pgettext_lazy("eval", "Broken")
        ERROR = "error", pgettext_lazy("eval", "Router error")
        FIXED = "fixed", pgettext_lazy("eval", "Fixed")
        FAILING = "failing", pgettext_lazy("eval", "Failing")

    run = models.ForeignKey(Run, models.CASCADE, related_name="outcomes")
    case = models.ForeignKey(Case, models.CASCADE, related_name="outcomes")
    kind = models.CharField(max_length=16, choices=Kind)
    expected_skill = models.TextField(blank=True)
    expected_params = models.TextField(blank=True)
    before = models.JSONField()  # the router's reply and its grade, from `scoring.mark`
    after = models.JSONField()

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"{self.kind} in {self.run}"


class Answer(models.Model):
    """A remote router's cached answer, so that no run pays for the same question twice."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="+")
    question = models.CharField(max_length=64)  # a digest of the router, the tools offered and the request
    skill = models.TextField(blank=True)
    params = models.TextField(blank=True)
    ms = models.FloatField()
    at = models.DateTimeField(default=clock.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "question"], name="one_answer_each")]

    def __str__(self) -> str:
        return self.skill


class Override(models.Model):
    """An approver's permission to release a version that a run would block."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="overrides")
    result = models.CharField(max_length=16, choices=Run.Result)  # the run's result when it was overridden
    by = models.ForeignKey(User, models.PROTECT, related_name="+")
    reason = models.TextField()
    at = models.DateTimeField(default=clock.now)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"override of {self.run}"


class EvalAudit(AuditActions):
    CASE_ADDED = "case.added", _("Case added")
    CASE_CHANGED = "case.changed", _("Case changed")
    CASE_DELETED = "case.deleted", _("Case deleted")
    CASE_IMPORTED = "case.imported", _("Cases imported")
    ROUTER_CHANGED = "router.changed", _("Eval router changed")
    EVAL_OVERRIDDEN = "eval.overridden", _("Eval overridden")
