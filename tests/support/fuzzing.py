"""Helpers of the fuzz tests. Runs are seeded and short; FUZZ=N runs N times the examples, with new seeds."""

import os
import socket
from urllib.parse import urlsplit

import pytest
from hypothesis import Phase, settings

FUZZ_MULTIPLIER = int(os.environ.get("FUZZ") or 0)  # 0 in the short seeded run

# Values that a database, a parser or a conversion has been known to choke on.
TEXTS = [
    *("", " ", "\0", "a\0b", "\n", "a\r\nb", "\ud83d", "\\u0000", "\\ud83d", "😀", "İß", "²", "٣", "\ufeff"),
    *("%", "%s", "%(project)s", "{x}", "'", '"', "\\", "..", "a/b", "[", "{}", '{"a": NaN}', "null", "-"),
    *("NaN", "inf", "1e999", "1e-999", "-1", "0", "9" * 19, "9" * 40, "9" * 5000, "1.5"),
    *("0001-01-01", "9999-12-31T23:59:59-23:59", "1969-12-31", "2026-02-30", "9999-W52", "0001-W01"),
    *("长" * 100, "x" * 128, "😀" * 200, "İ" * 256, "".join(map(chr, range(0x4E00, 0x4E00 + 2000)))),
]
NUMBERS = [0, -1, 1, 2**15, 2**31, 2**32, 2**63 - 1, 2**63, 2**64, -(2**63) - 1, 10**400, 0.5, 1e308, 5e-324]
AWKWARD = [*TEXTS, *NUMBERS, None, True, False, [], {}, [[]], [None], {"": {}}]


def container_key_pairs(value):
    """Each container inside a JSON value, with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from container_key_pairs(value[key])


def examples(count, **options):
    """Hypothesis settings for `count` examples, or for more with new seeds in a long run."""
    if FUZZ_MULTIPLIER:
        return settings(max_examples=count * FUZZ_MULTIPLIER, derandomize=False, **options)
    return settings(max_examples=count, **options)


def unshrunk(count):
    """Hypothesis settings without shrinking, for examples too slow to run hundreds more times."""
    return examples(count, phases=[Phase.generate])


def confine(monkeypatch, *urls):
    """Fail the test, before any lookup or send, if this process uses an address other than the `urls`'."""
    allowed = {(urlsplit(url).hostname, urlsplit(url).port) for url in urls if url}

    def guard(owner, name, address_of):
        original = getattr(owner, name)

        def guarded(*arguments, **options):
            if (address := tuple(address_of(arguments))[:2]) not in allowed:
                pytest.fail(f"the test was about to contact {address}; pin that route's address")
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, guarded)

    for name in ("getaddrinfo", "gethostbyname"):
        guard(socket, name, lambda arguments: arguments)
    for name in ("connect", "connect_ex", "sendto"):
        guard(socket.socket, name, lambda arguments: arguments[-1])
