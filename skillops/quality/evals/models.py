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
    """A request with its right answer. The case is a complete copy, so it outlives its trace."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="cases")
    request = models.TextField()
    history = models.JSONField(default=list)  # as in `suspects.models.Choice`
    candidates = models.JSONField(default=list)  # the skills to offer; empty means the whole catalogue
    expected_skill = models.TextField(blank=True)  # empty if no skill should be called
    expected_params = models.TextField(blank=True)  # JSON text; if empty, params are not scored
    # For a negative case, the skill that must not be chosen. The case is listed under that skill too.
    negative_for = models.TextField(blank=True)
    note = models.TextField(blank=True)
    digest = models.CharField(max_length=64)  # of the request, history and candidates
    trace_id = models.TextField(blank=True)
    user_id = models.TextField(blank=True)  # one end user who asked; contributions name the rest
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
    # Whether this contribution brought the request itself, rather than editing an existing case.
    is_origin = models.BooleanField(default=False)
    trace_id = models.TextField(blank=True)
    user_id = models.TextField(blank=True)
    batch = models.CharField(max_length=32, blank=True, db_index=True)  # a `Verdict.batch`, or empty
    undone = models.BooleanField(default=False)  # the row stays, so an erasure knows whose words these are
    answer = models.JSONField(default=dict)  # empty, or some `ANSWER_FIELDS`, always with `expected_skill`
    note = models.TextField(blank=True)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"contribution {self.pk} to case {self.case_id}"


class Router(models.Model):
    """The settings of the router that evals ask. The newest row applies; past runs keep older rows."""

    class Kind(models.TextChoices):
        OFFLINE = "offline", _("Built-in offline router (an approximation)")
        OPENAI = "openai", _("Your model, through an OpenAI-compatible endpoint")
        HTTP = "http", _("Your own HTTP router")

    class Blocking(models.TextChoices):  # whether an eval can block a release
        AUTO = "auto", _("Yes, unless the router is the offline one")
        ON = "on", _("Always")
        OFF = "off", pgettext_lazy("rule", "Never")

    project = models.ForeignKey(Project, models.CASCADE, related_name="routers")
    kind = models.CharField(max_length=16, choices=Kind, default=Kind.OFFLINE)
    url = models.TextField(blank=True)
    model = models.TextField(blank=True)
    system_prompt = models.TextField(blank=True)
    key = models.TextField(blank=True)  # the API key; blanked once the row is replaced and no run needs it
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
    """A catalogue as a router sees it, stored once for all the runs that use it."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="+")
    digest = models.CharField(max_length=64)
    content = models.TextField()  # JSON as text, which keeps the order of a schema's properties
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
    FAILED = {"result": Result.INCOMPLETE}  # what `Job.fail` sets

    project = models.ForeignKey(Project, models.CASCADE, related_name="eval_runs")
    cause = models.CharField(max_length=200)  # what is evaluated: version, draft, files, live or router
    requested_by = models.ForeignKey(User, models.PROTECT, null=True, related_name="+")
    requested_at = models.DateTimeField(default=clock.now)
    versions = models.ManyToManyField(Version, related_name="eval_runs")  # the versions that it tests
    changed = models.JSONField(default=list)  # the names of the skills that differ
    old = models.ForeignKey(Snapshot, models.CASCADE, related_name="+")  # the catalogue before the change
    new = models.ForeignKey(Snapshot, models.CASCADE, related_name="+")
    old_router = models.ForeignKey(Router, models.CASCADE, related_name="+")
    router = models.ForeignKey(Router, models.CASCADE, related_name="+")  # the router after the change
    # True if the run checks a change that had already gone live, so that `new` was the live catalogue.
    looks_back = models.BooleanField(default=False)
    quotes = models.JSONField(null=True)  # the requests that a draft quotes; null in old runs

    result = models.CharField(max_length=16, choices=Result, default=Result.RUNNING)
    started_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)
    to_ask = models.PositiveIntegerField(default=0)  # how many requests are yet to be sent to the router
    failures = models.JSONField(default=dict)  # while running: router errors, by `Answer.question`
    cases_digest = models.CharField(max_length=64, blank=True)  # tells whether the cases have changed since
    cases = models.PositiveIntegerField(default=0)  # how many cases were scored
    before = models.JSONField(null=True)  # accuracy and speed; see `scoring.summarise`
    after = models.JSONField(null=True)
    fixed = models.PositiveIntegerField(default=0)  # cases that the change made better
    broken = models.PositiveIntegerField(default=0)
    stolen = models.PositiveIntegerField(default=0)  # how many of the broken cases were stolen
    errors = models.PositiveIntegerField(default=0)  # cases for which the router failed to answer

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
        """Whether the run's before and after differ, in catalogue or in router."""
        return self.old_id != self.new_id or self.old_router.identity != self.router.identity

    @property
    def duration_ms(self) -> float | None:
        if not (self.started_at and self.finished_at):
            return None
        return (self.finished_at - self.started_at).total_seconds() * 1000


class Outcome(models.Model):
    """The result of a case that failed before a run's change, after it, or both."""

    class Kind(models.TextChoices):  # in the order in which pages list them
        STOLEN = "stolen", pgettext_lazy("eval", "Stolen")
        BROKEN = "broken", pgettext_lazy("eval", "Broken")
        ERROR = "error", pgettext_lazy("eval", "Router error")
        FIXED = "fixed", pgettext_lazy("eval", "Fixed")
        FAILING = "failing", pgettext_lazy("eval", "Failing")  # as wrong after the change as before

    run = models.ForeignKey(Run, models.CASCADE, related_name="outcomes")
    case = models.ForeignKey(Case, models.CASCADE, related_name="outcomes")
    kind = models.CharField(max_length=16, choices=Kind)
    expected_skill = models.TextField(blank=True)
    expected_params = models.TextField(blank=True)
    before = models.JSONField()  # from `scoring.graded_reply`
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
    ms = models.FloatField()  # how long the router took
    at = models.DateTimeField(default=clock.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "question"], name="one_answer_each")]

    def __str__(self) -> str:
        return self.skill


class Override(models.Model):
    """An approver's permission to release a version that an eval would block."""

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
