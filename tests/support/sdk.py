"""Helpers of the SDK's tests: code for the handlers that they write, and running its command."""

import subprocess
import sys
import textwrap


def note(word="'ran'"):
    return f"with (HERE / 'runs').open('a') as runs: print({word}, file=runs)\n"


WAIT_FOR_GO = "while not (HERE / 'go').exists(): time.sleep(0.005)\n"


def python(code, **options):
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)], capture_output=True, text=True, timeout=60, **options
    )


def sdk(*arguments, **options):
    command = [sys.executable, "-m", "skillops_sdk", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)
