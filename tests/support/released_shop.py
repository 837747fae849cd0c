"""A project on a real server, in which `refund` is being rolled out to ann and `track` is switched off."""

import secrets


class ReleasedShop:
    def __init__(self, server):
        project = f"shop-{secrets.token_hex(4)}"
        self.api, self.approver = server.api(project), server.api(project, "approver", "approver")
        self.env = {
            "SKILLOPS_URL": server.url,
            "SKILLOPS_TOKEN": server.api(project, "runtime", "agent").token,
        }
        order = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
        for name in ("refund", "track"):
            self.post(f"skills/{name}/versions", version="1.0", description="Words of 1.", risk="low")
            self.post(f"skills/{name}/rollout", version="1.0", stage="full")
        self.post(
            "skills/refund/versions", version="2.0", description="Words of 2.", risk="low", parameters=order
        )
        self.post("skills/refund/rollout", version="2.0", stage="whitelist", whitelist=["ann"])
        self.post("skills/track/offline", reason="A test")

    def post(self, path, **body):
        """Make a change, and approve it if it needs that."""
        response = self.api.post(f"/api/v1/{path}", json=body)
        if response.status_code == 202:
            response = self.approver.post(f"/api/v1/changes/{response.json()['change_id']}/approve", json={})
        assert response.is_success, response.text
        return response.json()

    def calls(self):
        """Each stored call's skill, version, user and status, oldest first."""
        self.api.wait_until_stored()
        calls = sorted(self.api.read("calls")["results"], key=lambda call: call["start_time"])
        return [(call["skill"], call["version"], call["caller"]["user_id"], call["status"]) for call in calls]
