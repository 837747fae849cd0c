"""A process that is stopped loses no finished call, and ends as it would without the SDK."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
from contextlib import contextmanager

import pytest

import skillops_sdk as ops
from skillops_sdk.spool import recover_journals
from tests.support.server import wait_until

KILLED_STATUS = -signal.SIGTERM
# The start of every program. `work()` makes 60 calls, with the results 0 to 59. `ready()` tells the test to
# send its signal, and `idle()` does so and then waits.
# The sender never wakes by itself, so whatever arrives was sent because the process was stopped.
PREAMBLE = """
import asyncio, hashlib, multiprocessing, os, signal, sys, threading, time
from signal import SIG_DFL, SIGTERM

def connect():
    import skillops_sdk as ops
    ops.sender.SEND_EVERY_S = 3600
    ops.sigterm.MAX_DELAY_S = 60
    return ops

def work(numbers=range(60)):
    echo = connect().skill("echo")(lambda n: n)
    for n in numbers:
        echo(n)

def in_thread(function, *arguments):
    (thread := threading.Thread(target=function, args=arguments)).start()
    thread.join()

def ready():
    os.write(1, b"ready\\n")

def idle():
    ready()
    while True:
        time.sleep(0.01)

def die(*_):
    signal.signal(SIGTERM, SIG_DFL)
    signal.raise_signal(SIGTERM)
"""


@contextmanager
def running_program(code, fake_server, launcher=()):
    with subprocess.Popen(
        [*launcher, sys.executable, "-c", PREAMBLE + textwrap.dedent(code)],
        env=os.environ | {"SKILLOPS_URL": fake_server.url},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            assert process.stdout.readline() == "ready\n", process.stderr.read()
            yield process
        finally:
            process.kill()


def run_and_signal(code, fake_server, signal_number=signal.SIGTERM):
    """Start the program, signal it once it is ready, and return its exit status and output."""
    with running_program(code, fake_server) as process:
        process.send_signal(signal_number)
        stdout, stderr = process.communicate(timeout=50)
    assert "Traceback" not in stderr
    return process.returncode, stdout


def received_results(fake_server):
    return sorted(event["result"] for event in fake_server.events if event["kind"] == "skill")


# Each program makes 60 calls and waits for SIGTERM. Beside its code is its expected exit status.
PROGRAMS = {
    "no handler": ("work(); idle()", KILLED_STATUS),
    "inside a trace": ("with connect().trace(): work(); idle()", KILLED_STATUS),
    "used in a thread": ("connect(); in_thread(lambda: (work(), idle()))", KILLED_STATUS),
    "imported in a thread": ("in_thread(work); time.sleep(0); idle()", KILLED_STATUS),
    "stuck in native code": (
        "work(); ready(); hashlib.pbkdf2_hmac('sha512', b'', b'', 2**31 - 1)",
        KILLED_STATUS,
    ),
    "a handler before": ("signal.signal(SIGTERM, lambda *_: os._exit(7)); work(); idle()", 7),
    "a handler after": (
        "work(range(1)); signal.signal(SIGTERM, lambda *_: os._exit(7)); work(range(1, 60)); idle()",
        7,
    ),
    "a handler last": ("work(); signal.signal(SIGTERM, lambda *_: sys.exit(8)); idle()", 8),
    "a handler that kills": ("signal.signal(SIGTERM, die); work(); idle()", KILLED_STATUS),
    "asyncio": (
        """
        async def main():
            stopped = asyncio.Event()
            asyncio.get_running_loop().add_signal_handler(SIGTERM, stopped.set)
            work(range(30))
            ready()
            await stopped.wait()
            work(range(30, 60))
            os._exit(9)
        asyncio.run(main())
        """,
        9,
    ),
    # Like uvicorn, this program finishes its requests, restores the earlier handler and signals again.
    "like uvicorn": (
        """
        connect()
        stopped = []
        earlier = signal.signal(SIGTERM, lambda *_: stopped.append(True))
        in_thread(work, range(30))
        time.sleep(0)
        ready()
        while not stopped:
            time.sleep(0.01)
        in_thread(work, range(30, 60))
        signal.signal(SIGTERM, earlier)
        signal.raise_signal(SIGTERM)
        """,
        KILLED_STATUS,
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_every_finished_call_is_sent_and_the_exit_status_stays(start_fake_server, state_dir, name):
    code, status = PROGRAMS[name]
    assert run_and_signal(code, fake_server := start_fake_server()) == (status, "")
    assert received_results(fake_server) == list(range(60))
    assert not list(state_dir.rglob("*.journal"))


def test_a_signal_in_the_middle_of_recording_loses_nothing(start_fake_server):
    code = """
        work(range(59))
        from skillops_sdk.spool import Journal
        append = Journal.append
        Journal.append = lambda *given: (signal.raise_signal(SIGTERM), append(*given))
        ready()
        work([59])
        print("the call returned")
    """
    with running_program(code, fake_server := start_fake_server()) as process:
        assert process.communicate(timeout=50) == ("", "") and process.returncode == KILLED_STATUS
    assert received_results(fake_server) == list(range(60))


def test_the_program_sees_the_handlers_that_it_would_without_the_sdk(start_fake_server):
    code = """
        class Server:
            def stop(self, number, frame):
                print("stopping", number, frame is not None)
                sys.exit()

        work([0])
        assert signal.getsignal(SIGTERM) is SIG_DFL
        assert signal.signal(SIGTERM, (server := Server()).stop) is SIG_DFL
        work([1])
        assert signal.getsignal(SIGTERM) == server.stop and signal.getsignal(SIGTERM).__self__ is server
        earlier = signal.signal(SIGTERM, signal.SIG_IGN)
        work([2])
        signal.raise_signal(SIGTERM)
        signal.signal(SIGTERM, earlier)
        idle()
    """
    assert run_and_signal(code, fake_server := start_fake_server()) == (0, "stopping 15 True\n")
    assert received_results(fake_server) == [0, 1, 2]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_terminated_workers_send_their_calls_and_their_parent_lives(start_fake_server, tmp_path, method):
    (tmp_path / "jobs.py").write_text(PREAMBLE)
    code = f"""
        sys.path.insert(0, {str(tmp_path)!r})
        import jobs
        work(range(20))
        context = multiprocessing.get_context({method!r})
        with context.Pool(2) as pool:
            pool.map(jobs.work, [range(20, 40), range(40, 60)])
        for _ in range(5):
            (child := context.Process(target=time.sleep, args=[600])).start()
            child.terminate()
            child.join()
            assert child.exitcode == -SIGTERM
        ready()
    """
    with running_program(code, fake_server := start_fake_server()) as process:
        assert process.wait(timeout=50) == 0
    assert received_results(fake_server) == list(range(60))


def test_a_gunicorn_worker_sends_its_calls(start_fake_server, tmp_path):
    (tmp_path / "site_app.py").write_text(f"{PREAMBLE}\nwork()\nready()\napplication = lambda *_: []")
    options = ["--no-control-socket", "--log-level=error", f"--bind=unix:{tmp_path}/s", f"--chdir={tmp_path}"]
    code = f"os.execv(sys.executable, [sys.executable, '-m', 'gunicorn', *{options!r}, 'site_app'])"
    assert run_and_signal(code, fake_server := start_fake_server())[0] == 0
    assert received_results(fake_server) == list(range(60))


def test_process_1_goes_on_ignoring_the_signal(start_fake_server):
    launcher = ["unshare", "--pid", "--fork", "--kill-child"]
    if not shutil.which("unshare") or subprocess.run([*launcher, "true"], capture_output=True).returncode:
        pytest.skip("no process namespace can be made here")
    code = "work(range(30)); ready(); os.kill(1, SIGTERM); work(range(30, 60)); sys.exit(os.getpid() + 4)"
    with running_program(code, fake_server := start_fake_server(), launcher) as process:
        assert process.wait(timeout=50) == 5  # pid 1, plus 4
    assert received_results(fake_server) == list(range(60))


@pytest.mark.parametrize(
    ("code", "signal_number", "server_is_down"),
    [
        ("work(); idle()", signal.SIGTERM, True),
        ("with connect().trace(): work(); idle()", signal.SIGKILL, False),
        ("work(); signal.signal(SIGTERM, die); idle()", signal.SIGTERM, False),
        ("in_thread(lambda: (work(), idle()))", signal.SIGTERM, False),
    ],
)
def test_the_next_process_sends_what_a_killed_one_could_not(
    start_fake_server, state_dir, code, signal_number, server_is_down
):
    (fake_server := start_fake_server()).override = lambda body: server_is_down and (503, {})
    assert run_and_signal(code, fake_server, signal_number) == (-signal_number, "")
    fake_server.override = None
    ops.configure(fake_server.url)
    assert ops.flush() and set(received_results(fake_server)) == set(range(60))
    assert not [path for path in state_dir.rglob("spool/*") if path.stat().st_size]


def test_a_living_processes_journal_is_left_alone(start_fake_server, state_dir):
    with running_program("work(); idle()", fake_server := start_fake_server()):
        journals = set(state_dir.rglob("*.journal"))
        recover_journals(next(state_dir.rglob("spool")))
        assert not list(state_dir.rglob("*.jsonl")) and (journals or len(fake_server.events) == 60)


def test_a_journal_is_removed_once_sent_and_a_truncated_line_corrupts_no_other_event(fake_server, state_dir):
    with ops.record_call("a"):
        pass
    wait_until(lambda: fake_server.events and not list(state_dir.rglob("*.journal")))
    spool = next(state_dir.rglob("spool"))
    (spool / "1-dead.journal").write_bytes(b'{"n":1}\n{"n":')
    (spool / "2-dead.journal").write_bytes(b'{"n":2}\n')
    assert ops.flush() and fake_server.events[1:] == [{"n": 1}, {"n": 2}]


def test_calls_are_sent_though_the_state_folder_cannot_be_written(start_fake_server, tmp_path, caplog):
    (tmp_path / "file").touch()
    ops.configure((fake_server := start_fake_server()).url, state_dir=tmp_path / "file")
    for _ in range(2):
        ops.skill("echo")(lambda: 1)()
        assert ops.flush()
    assert (
        received_results(fake_server) == [1, 1] and caplog.text.count("lost if this process is killed") == 1
    )
