"""Record what each verdict and edit added to a case. For existing cases, replay that from the audit log."""

from collections import defaultdict
from typing import Any

import django.db.models.deletion
from django.db import migrations, models

from skillops.core.ids import canonical

ANSWER = ("expected_skill", "expected_params", "negative_for")
Fields = dict[str, Any]


def record_contributions(apps: Any, editor: Any) -> None:
    contribution = apps.get_model("evals", "Contribution")
    for project in apps.get_model("accounts", "Project").objects.filter(cases__isnull=False).distinct():
        past = Past(project)
        for case in list(project.cases.all()):
            found = past.contributions(case)
            _finish_erasures(case, found, past.erased_params(case))
            contribution.objects.bulk_create(contribution(case=case, **fields) for fields in found)


class Past:
    """What a project's verdicts and audit log say about its cases."""

    def __init__(self, project: Any) -> None:
        self.verdicts = {one.pk: one for one in project.verdicts.order_by("id")}
        self.changes, self.corrections, self.by_request = (defaultdict[Any, list](list) for _ in range(3))
        for entry in project.audit_entries.filter(action="case.changed").order_by("id"):
            self.changes[entry.subject].append(entry.details)
        for verdict in project.case_verdicts.exclude(corrected={}).order_by("id"):
            self.corrections[verdict.case_id].append(verdict)
        # Only the first call of a verdict becomes a case.
        for verdict in {one.batch: one for one in reversed(self.verdicts.values())}.values():
            if not verdict.undone_at:
                self.by_request[_question(verdict)].append(verdict)

    def contributions(self, case: Any) -> list[Fields]:
        changes = self.changes[f"case:{case.pk}"]
        answers = [{name: getattr(case, name) for name in ANSWER}]  # at first, and after each change
        for change in reversed(changes):
            answers.insert(0, answers[0] | {name: change[name]["from"] for name in ANSWER if name in change})
        found = [self._first(case) | {"answer": _stated(answers[0]), "note": case.note}]
        for change, answer in zip(changes, answers[1:], strict=True):
            if verdict := self.verdicts.get(change.get("verdict")):
                own = answer if "expected_params" in change else answer | {"expected_params": ""}
                found.append(_of_verdict(verdict) | {"answer": _stated(own)})
            elif "undone" not in change:
                found.append(self._edit(case, change, answer, found))
        self._add_agreeing(case, found)
        return found

    def erased_params(self, case: Any) -> set[str]:
        """Those that a verdict of an erased user gave the case. Nothing else deletes a verdict."""
        return {
            change["expected_params"]["to"]
            for change in self.changes[f"case:{case.pk}"]
            if "expected_params" in change and "verdict" in change and change["verdict"] not in self.verdicts
        } - {""}

    def _first(self, case: Any) -> Fields:
        first = {"is_origin": True, "trace_id": canonical(case.trace_id), "user_id": case.user_id}
        if not (verdict := self.verdicts.get(case.verdict_id)):
            return first
        if _question(verdict) == _question(case) or verdict.trace_id == first["trace_id"]:
            untrimmed = case.user_id in ("", verdict.user_id.strip())
            return _of_verdict(verdict) | ({} if untrimmed else {"user_id": case.user_id})
        return first | {
            "batch": verdict.batch if verdict.by_id == case.created_by_id else ""
        }  # a similar one

    def _edit(self, case: Any, change: Fields, answer: Fields, earlier: list[Fields]) -> Fields:
        for verdict in self.corrections[case.pk]:
            if verdict.corrected == change:
                self.corrections[case.pk].remove(verdict)
                return {"batch": verdict.batch, "undone": bool(verdict.undone_at), "answer": dict(answer)}
        edit: Fields = {"answer": dict(answer) if change.keys() & set(ANSWER) else {}}
        if "note" in change.get("edited", ()):
            for one in earlier:
                one["note"] = ""
            edit["note"] = case.note
        return edit

    def _add_agreeing(self, case: Any, found: list[Fields]) -> None:
        """A verdict that agreed with the case changed nothing, and so left no audit entry."""
        for verdict in self.by_request[_question(case)]:
            if any(one.get("batch") == verdict.batch for one in found):
                continue
            answer = _stated({name: getattr(verdict, name) for name in ("expected_skill", "expected_params")})
            for place, one in enumerate(found):
                if answer.items() <= one["answer"].items():
                    found.insert(place + 1, _of_verdict(verdict) | {"answer": answer})
                    break


def _finish_erasures(case: Any, found: list[Fields], erased: set[str]) -> None:
    """Earlier erasures left a user's params in a case that another user had made."""
    erased = erased - {one["answer"].get("expected_params") for one in found if one.get("is_origin")}
    latest = ""
    for answer in (one["answer"] for one in found):
        if answer.get("expected_params") in erased:
            del answer["expected_params"]
        elif answer.get("expected_skill") == case.expected_skill:
            latest = answer.get("expected_params", latest)
    if erased:
        case.outcomes.filter(expected_params__in=erased).update(expected_params="")
    if case.expected_params in erased:
        case.expected_params = latest
        case.save(update_fields=["expected_params"])


def _of_verdict(verdict: Any) -> Fields:
    own = {name: getattr(verdict, name) for name in ("trace_id", "user_id", "batch", "note")}
    return own | {"is_origin": True, "undone": bool(verdict.undone_at)}


def _stated(answer: Fields) -> Fields:
    return {name: value for name, value in answer.items() if value or name == "expected_skill"}


def _question(row: Any) -> tuple[str, ...]:
    return tuple(" ".join(text.split()) for text in (row.request, *(turn["content"] for turn in row.history)))


class Migration(migrations.Migration):
    dependencies = [("evals", "0003_runs"), ("review", "0002_queue")]

    operations = [
        migrations.AddField(model_name="run", name="quotes", field=models.JSONField(null=True)),
        migrations.AddField(model_name="snapshot", name="redacted", field=models.BooleanField(default=False)),
        migrations.CreateModel(
            name="Contribution",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("is_origin", models.BooleanField(default=False)),
                ("trace_id", models.TextField(blank=True)),
                ("user_id", models.TextField(blank=True)),
                ("batch", models.CharField(blank=True, db_index=True, max_length=32)),
                ("undone", models.BooleanField(default=False)),
                ("answer", models.JSONField(default=dict)),
                ("note", models.TextField(blank=True)),
                (
                    "case",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="contributions",
                        to="evals.case",
                    ),
                ),
            ],
            options={"ordering": ["id"]},
        ),
        migrations.RunPython(record_contributions),
    ]
