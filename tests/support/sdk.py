"""Helpers of the SDK's tests: code for the handlers that they write, and running its command."""

import subprocess
import sys
import textwrap


def log_run(expression="'ran'"):
    """A line of handler code that logs the value of this Python expression, for `Skills.logged_runs`."""
    return f"with (HERE / 'runs').open('a') as runs: print({expression}, file=runs)\n"


# A line of handler code that blocks until the test calls `Skills.create_go_file`.
WAIT_FOR_GO_FILE = "while not (HERE / 'go').exists(): time.sleep(0.005)\n"


def run_python(code, **options):
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)], capture_output=True, text=True, timeout=60, **options
    )


def run_sdk_command(*arguments, **options):
    command = [sys.executable, "-m", "skillops_sdk", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)
