"""One skill, governed through the API by the members of a project."""

from importlib import import_module

from django.apps import apps

from skillops.registry import assignment
from skillops.rollouts import lookups


class GovernedSkill:
    """`GovernedSkill(ann, "refund")` acts on that skill as ann; `.by(bob)` acts on it as bob."""

    def __init__(self, member, name="refund", environment=""):
        self.member, self.name = member, name
        self.where = {"environment": environment} if environment else {}

    def by(self, member):
        return GovernedSkill(member, self.name, **self.where)

    def within(self, environment):
        return GovernedSkill(self.member, self.name, environment)

    def post(self, action, **body):
        """POST to `skills/NAME/ACTION`, such as `rollout` or `pause`, and return the response."""
        return self.member.post(f"skills/{self.name}/{action}", self.where | body)

    def do(self, action, **body):
        """An action that must take effect at once."""
        response = self.post(action, **body)
        assert response.status_code in (200, 201), response.content
        return response.json()

    def ask(self, action, **body):
        """An action that must wait for approval. Returns the change request's id."""
        response = self.post(action, **body)
        assert response.status_code == 202, response.content
        return response.json()["change_id"]

    def register(self, version, risk="high", **fields):
        rating = {"risk": risk} if risk else {}
        return self.do("versions", version=version, **{"description": "Refunds an order", **rating, **fields})

    def approved(self, approver, action, **body):
        """Request an action that needs approval, and have `approver` approve it."""
        response = approver.post(f"changes/{self.ask(action, **body)}/approve")
        assert response.status_code == 200, response.content

    def read(self):
        return self.member.get(f"skills/{self.name}", **self.where)

    def version_of(self, user_id):
        """The version that this end user is assigned."""
        project = self.member.project
        release = project.skills.get(name=self.name).release
        members = lookups.group_members(project, release.named_groups)
        return assignment.assign(self.name, release, members, user_id).version


def upgrade_from_release(project):
    """Store each skill's release as it was before the registry's migration 0002, and run the migration."""

    def without_new_keys(stored):
        return {
            key: value for key, value in stored.items() if key not in ("already_running", "risk_unconfirmed")
        }

    for skill in project.skills.all():
        project.skills.filter(pk=skill.pk).update(stored_release=without_new_keys(skill.stored_release))
    for change in project.changes.all():
        project.changes.filter(pk=change.pk).update(
            before=without_new_keys(change.before), after=without_new_keys(change.after)
        )
    migration = import_module("skillops.registry.migrations.0002_adoption_and_first_ratings")
    migration.mark_unreleased_skills(apps, None)
