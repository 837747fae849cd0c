"""Loaded before Django's settings, so that tests never touch a real data folder."""

import atexit
import os
import shutil
import tempfile

for name in [name for name in os.environ if name.startswith("SKILLOPS_")]:
    del os.environ[name]
os.environ["SKILLOPS_DATA_DIR"] = tempfile.mkdtemp(prefix="skillops-test-")
atexit.register(shutil.rmtree, os.environ["SKILLOPS_DATA_DIR"], ignore_errors=True)
