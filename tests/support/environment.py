"""Loaded before Django's settings, so that tests never touch a real data folder."""

import atexit
import os
import shutil
import tempfile
from contextlib import ExitStack

import pytest

for name in [name for name in os.environ if name.startswith("SKILLOPS_")]:
    del os.environ[name]
os.environ["SKILLOPS_DATA_DIR"] = tempfile.mkdtemp(prefix="skillops-test-")
atexit.register(shutil.rmtree, os.environ["SKILLOPS_DATA_DIR"], ignore_errors=True)


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="run the in-process tests on PostgreSQL")
    parser.addoption(
        "--cluster", action="store_true", help="run the in-process tests on two ClickHouse shards"
    )
    parser.addoption("--fault-rounds", type=int, default=1, help="how often each fault is caused")


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(early_config):
    """Django reads its settings inside this hook. Unset the URL afterwards, or test servers inherit it."""
    if not early_config.known_args_namespace.postgres:
        return (yield)
    from tests.support.services import Postgres

    stack = ExitStack()
    atexit.register(stack.close)
    os.environ["SKILLOPS_DATABASE_URL"] = stack.enter_context(Postgres("-F")).url
    try:
        return (yield)
    finally:
        del os.environ["SKILLOPS_DATABASE_URL"]
