"""Adds and uploads eval cases through the API."""

from django.core.files.uploadedfile import SimpleUploadedFile


def add(member, request, skill=None, **fields):
    """Add a case that expects `skill` to be chosen for the request, or no skill for None."""
    response = member.post("cases", {"request": request, "expected_skill": skill, **fields})
    assert response.status_code == 201, response.content
    return response.json()


def upload(member, content):
    data = content if isinstance(content, bytes) else content.encode()
    return member.api.post("/api/v1/cases/import", {"file": SimpleUploadedFile("cases.csv", data)})
