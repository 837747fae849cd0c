"""The log's formats, and what they keep out."""

import io
import json
import logging
import os
import subprocess
import sys

import pytest
from django.test import Client

from skillops.operations import logs

TOKEN = "sko_" + "3f" * 24


@pytest.fixture
def log_entries(caplog):
    """A function that returns the JSON entries logged so far."""
    caplog.set_level(logging.INFO, "skillops.requests")
    handler = logging.StreamHandler(io.StringIO())
    handler.setFormatter(logs.JsonFormatter())
    logging.root.addHandler(handler)
    yield lambda: [json.loads(line) for line in handler.stream.getvalue().splitlines()]
    logging.root.removeHandler(handler)


def test_a_request_is_one_line_with_its_id_its_project_and_no_part_of_its_path(admin, log_entries):
    response = admin.api.get("/api/v1/spans/order-13800138000?cursor=private")
    Client().get("/join/a-private-key")
    first, second = log_entries()
    assert (first["request_id"], first["project"]) == (response["X-Request-ID"], admin.project.slug)
    assert (first["method"], first["status"], first["level"]) == ("GET", 404, "INFO")
    assert (second["route"], "project" in second) == ("/join/<str:key>", False)
    assert "private" not in str(log_entries()) and "13800138000" not in str(log_entries())


@pytest.mark.parametrize(("sent_id", "is_kept"), [("edge-7f.1", True), ("a b", False), ("a" * 65, False)])
def test_a_proxys_request_id_is_kept_if_it_is_harmless(sent_id, is_kept):
    response_id = Client().get("/healthz", headers={"X-Request-ID": sent_id})["X-Request-ID"]
    assert response_id and (response_id == sent_id) == is_kept


def test_a_crash_is_logged_with_its_request_and_without_the_value(admin, log_entries, monkeypatch):
    phone = "13800138000 张三"
    monkeypatch.setattr("skillops.operations.pipeline.project_status", lambda project_id: int(phone))
    admin.browser.raise_request_exception = False
    response = admin.browser.get(admin.url("settings/status"))
    [entry] = [entry for entry in log_entries() if entry["level"] == "ERROR"]
    assert (entry["request_id"], entry["project"]) == (response["X-Request-ID"], admin.project.slug)
    assert entry["exception"]["type"] == "ValueError"
    assert entry["exception"]["message"] == "invalid literal for int() with base 10: '…'"
    assert "int(phone)" in entry["exception"]["stack"] and "13800138000" not in str(entry)


@pytest.mark.parametrize("formatter", [logs.TextFormatter(), logs.JsonFormatter()], ids=["text", "json"])
@pytest.mark.parametrize(
    ("message", "hidden_parts", "visible_part"),
    [
        (f"unknown {TOKEN} sent", TOKEN[4:], "sent"),
        ("Authorization: Basic cGs6c2tvXzEyMzQ1Njc4OTA=", "cGs6c2", "Authorization"),
        ("Internal Server Error: /join/k3y-k3y", "k3y", "/join/"),
        ("Error handling request /welcome/MQ/d4-abcdef", "abcdef", "/welcome/"),
        ("Service Unavailable: /p/shop/users/li ming", "ming", "/p/shop/users/"),
        ("Error handling request /p/shop/find?q=13800138000", "138001", "/p/shop/find"),
        ("Cannot connect to redis://:hun@ter2@cache:6379/0: refused", "ter2", "cache:6379"),
        ("Key (user_id)=(li@example.com) already exists", "li@", "user_id"),
        ("Cannot parse 'call 13800138000' as 'UInt64'", "138001", "UInt64"),
        ("couldn't decode b'li@example.com', it's cut: 'and 13800", "li@|13800", "it's cut"),
    ],
)
def test_secrets_and_quoted_values_stay_out(formatter, message, hidden_parts, visible_part):
    try:
        raise RuntimeError("later") from ValueError(message)
    except RuntimeError:
        line = formatter.format(logging.LogRecord("any", logging.ERROR, "", 0, message, (), sys.exc_info()))
    assert line.count(visible_part) == 2
    assert [part for part in hidden_parts.split("|") if part in line] == []


PROGRAM = """
import logging, threading, warnings, django
django.setup()
from gunicorn.config import Config
from skillops.server.gunicorn_worker import Logger
Logger(Config()).error("two\\nlines\\u2028of 中文")
logging.getLogger("celery.worker").error("from Celery")
logging.getLogger("celery.app.trace").info("every tick")
warnings.warn("a warning")
(thread := threading.Thread(target=lambda: {}["key"])).start()
thread.join()
1 / 0
"""


def test_all_output_of_a_process_is_one_json_object_a_line():
    env = {"SKILLOPS_LOG_FORMAT": "JSON", "SKILLOPS_LOG_LEVEL": "info"}
    process = subprocess.run(
        [sys.executable, "-c", PROGRAM], env=os.environ | env, capture_output=True, text=True
    )
    entries = [json.loads(line) for line in process.stderr.splitlines()]
    assert [(entry["logger"], entry.get("exception", {}).get("type")) for entry in entries] == [
        ("gunicorn.error", None),
        ("celery.worker", None),
        ("py.warnings", None),
        ("skillops", "KeyError"),
        ("skillops", "ZeroDivisionError"),
    ]
    assert (entries[0]["message"], process.returncode) == ("two\nlines\u2028of 中文", 1)
