"""A second project, with one of every object that routes.py names, for testing that projects are isolated."""

from django.apps import apps

from skillops.accounts.models import Project, Token
from skillops.storage import queue
from tests.support import routes
from tests.support.governance import GovernedSkill
from tests.support.members import event

SECRET = "sesame"  # appears in all of the project's free text, so that a leak can be found


class OtherProject:
    def __init__(self, owner):
        self.owner, project = owner, owner.project

        def make(path, key="id", **body):
            """Create an object, and return the field `key` of the response, if one is named."""
            response = owner.post(path, body)
            assert response.status_code < 300, response.content
            return key and response.json()[key]

        caller = {"user_id": "u1", "session_id": "c1"}
        owner.send(event(skill="s", context=SECRET, caller=caller), event("s2", SECRET, context=SECRET))
        skill = GovernedSkill(owner, "s")
        skill.register("1", description=SECRET)
        make("groups", key=None, name="g", members=[SECRET])
        make("prices", key=None, model="m", input=1, output=1)
        queue.get().put(project.id, [(b"", 1)])  # an empty batch, said to hold one span
        with queue.get().consumer() as consumer:
            [batch] = consumer.take(max_spans=1, max_bytes=1)
            consumer.park(batch.id, SECRET)
        self.ids = {  # by the placeholders of routes.ROUTES
            "batch": batch.id,
            "change": skill.ask("rollout", version="1", stage="full", reason=SECRET),
            "member": owner.user.id,
            "token": project.tokens.get().id,
            "invitation": make("invitations", role="viewer", note=SECRET),
            "rule": make("alert-rules", name=SECRET, metric="success_rate", direction="below", threshold=0.9),
            "destination": make("destinations", name=SECRET, url="http://127.0.0.1:9/hook"),
            "error_rule": make("error-rules", pattern=SECRET, error_class="param"),
            "mute": make("findings/mutes", kind="loop", skill=SECRET),
            "case": make("cases", request=f"open {SECRET}", expected_skill="s"),
            "verdict": make("verdicts", key="batch", kind="correct", trace_id="t1", span_id="s1"),
            "run": make("evals"),
            "job": make("resettlements"),
            "erasure": make("erasures", user_id=f"{SECRET}-user", reference=SECRET),
            "scan": project.scans.create(start_us=0, end_us=1).id,
        }
        deliveries = project.destinations.get().deliveries
        self.ids["delivery"] = deliveries.create(title=SECRET, state="failed", created_us=0, due_us=0).id
        owner.get(f"changes/{self.ids['change']}")  # the first reading is recorded on the change
        self.rows = routes.rows(project.slug, **self.ids)  # every route, addressed to these objects

    def everything(self):
        """The project's rows in every table that refers to a project, and its parked batches."""
        project = self.owner.project
        tables = {
            (model, field.name): list(model.objects.filter(**{field.name: project}).order_by("pk").values())
            for model in apps.get_models()
            for field in model._meta.fields
            if field.related_model is Project
        }
        for token in tables[Token, "project"]:
            del token["last_used_at"]
        return tables, queue.get().parked(project.id)
