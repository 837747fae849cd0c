"""What masking costs, what it mistakes for personal data, and what it misses.

python -m benchmarks.masking ../shared/data
"""

import argparse
import io
import json
import os
import random
import re
import statistics
import sysconfig
import tempfile
import time
import tokenize
import uuid
from collections import Counter
from itertools import accumulate
from pathlib import Path
from zoneinfo import ZoneInfo

import django
from django.core.management import call_command

from benchmarks.workload import Workload

SAMPLES = 20_000
# By kind, how to find the personal values in the data sets' own records, independently of the masker.
TRUE_VALUE_PATTERNS = {
    "email": r"[\w.+-]+@[\w-]+(?:\.[a-z]{2,})+",
    "name": r'(?:first|last)_name\\*": \\*"([A-Z]\w{2,})',
    "address": r'address1\\*": \\*"([^"\\]+)',
}


def measure_cpu() -> None:
    from ingest.common import masking
    from ingest.receive.otlp import conversion, protobuf
    from skillops.accounts.models import Project

    project = Project.objects.create(name="masking", slug="masking")
    workload, rng = Workload(), random.Random(0)
    requests = [
        conversion.convert(protobuf.groups(workload.request()), ZoneInfo("UTC")).spans for _ in range(20)
    ]

    def measure(label: str) -> None:
        times = []
        for _ in range(5):
            began = time.process_time()
            for spans in requests:
                masking.masked(project.id, spans)
            times.append((time.process_time() - began) / sum(map(len, requests)))
        print(f"{label}: {statistics.median(times) * 1e6:.1f} µs a span")

    measure("No personal data")
    phones: dict[str, str] = {}
    for span in (span for spans in requests for span in spans):
        phone = phones.setdefault(span.trace_id, f"138{rng.randrange(10**8):08}")
        if span.context:
            request, span.context = span.context, f"{span.context} {phone}"
            span.attributes = span.attributes.replace(request, span.context)
    measure("A phone number in every trace's request and message lists")
    for span in (span for spans in requests for span in spans if span.params):
        span.params = f'{span.params[:-1]},"phone":"{phones[span.trace_id]}"}}'
    measure("And in every call's params")
    for span in (span for spans in requests for span in spans):
        name = f"张{chr(0x4E00 + int(phones[span.trace_id][-4:]))}"
        if span.params:
            span.params = f'{span.params[:-1]},"recipient":"{name}"}}'
        if span.context:
            request, span.context = span.context, f"{span.context} {name}"
            span.attributes = span.attributes.replace(request, span.context)
    measure("And a name in all of those, which only its key in the params gives away")


def check_generated_ids() -> None:
    from skillops.masking.masker import DEFAULT_MASKER

    rng = random.Random(0)

    def digits(count: int) -> str:
        return str(rng.randrange(10 ** (count - 1), 10**count))

    forms = {
        "A12345678901": lambda: f"A{digits(11)}",
        "hex id": lambda: rng.randbytes(16).hex(),
        "UUID": lambda: str(uuid.UUID(bytes=rng.randbytes(16))),
        "Unix time": lambda: f"{rng.randrange(15 * 10**17, 19 * 10**17)}"[: rng.choice((10, 13, 16, 19))],
        "date and serial": lambda: (
            f"2026{rng.randint(1, 12):02}{rng.randint(1, 28):02}{digits(rng.randint(4, 12))}"
        ),
        "3-7-7 digits": lambda: f"{digits(3)}-{digits(7)}-{digits(7)}",
        **{f"{count} digits": lambda count=count: digits(count) for count in (11, 12, 16, 18, 19)},
    }
    print("Masked by mistake: alone in a sentence, after 订单号, under order_id")
    for name, make in forms.items():
        ids = [make() for _ in range(SAMPLES)]
        shares = [
            sum(DEFAULT_MASKER.text(text := form % id_) != text for id_ in ids) / SAMPLES
            for form in ("请查一下%s到哪了", "订单号%s到哪了", '{"order_id":"%s"}')
        ]
        print(f"  {name}:", ", ".join(f"{share:.2%}" for share in shares))


def check_source_code() -> None:
    """Count false positives in Python files. A mask outside any string, comment or number is surely wrong."""
    from skillops.masking.masker import DEFAULT_MASKER

    files = masks = 0
    wrong_masks = []
    for path in sorted(Path(sysconfig.get_path("purelib")).rglob("*.py")):
        text = path.read_text(errors="replace")
        files += 1
        if not (hits := DEFAULT_MASKER.detector.in_value(text)):
            continue
        line_starts = [0, 0, *accumulate(map(len, io.StringIO(text)))]  # of each line, by its number
        code_offsets = {
            line_starts[token.start[0]] + token.start[1]
            for token in tokenize.generate_tokens(io.StringIO(text).readline)
            if token.type in (tokenize.NAME, tokenize.OP)
        }
        masks += len(hits)
        wrong_masks += [text[max(0, hit.start - 40) : hit.end] for hit in hits if hit.start in code_offsets]
    print(f"Installed packages: {files} Python files, {masks} masks, {len(wrong_masks)} of them in code")
    for context in wrong_masks:
        print(f"  {context.splitlines()[-1].strip()}")


def check_conversations(folder: Path) -> None:
    """Mask the public conversations, each as one trace, and count the personal values that stay readable."""
    from skillops.masking import fingerprints
    from skillops.masking.masker import DEFAULT_MASKER
    from skillops.masking.repeated_values import RepeatDetector

    for path in sorted(folder.glob("*/*/*.jsonl")):
        mask_counts, mentions, unmasked = Counter(), Counter(), Counter()
        for line in path.read_text().splitlines():
            record = {key: value for key, value in json.loads(line).items() if key != "tools"}
            text = json.dumps(record, ensure_ascii=False)
            masked, hits = DEFAULT_MASKER.apply(text, is_json=True)
            digests = {
                fingerprints.create(DEFAULT_MASKER, "", kind, spelling)
                for kind, value in fingerprints.repeatable_values(hits)
                for spelling in fingerprints.searchable_spellings(DEFAULT_MASKER, kind, value)
            }
            masked, repeats = DEFAULT_MASKER.replace(
                RepeatDetector(DEFAULT_MASKER, "", digests), masked, is_json=True
            )
            mask_counts.update((hit.kind, hit.value) for hit in hits + repeats)
            for kind, pattern in TRUE_VALUE_PATTERNS.items():
                for value in set(re.findall(pattern, text.replace("\\n", " "))):
                    mention = re.compile(rf"\b{re.escape(value)}\b")
                    mentions[kind] += len(mention.findall(text.replace("\\n", " ")))
                    unmasked[kind] += len(mention.findall(masked.replace("\\n", " ")))
        print(f"{path.parent.name}: {mask_counts.total()} masks of {len(mask_counts)} values")
        for kind in mentions:
            print(f"  {kind}: {unmasked[kind]} of {mentions[kind]} mentions left")
        for kind in sorted({kind for kind, _ in mask_counts} - {"email"}):
            print(f"  masked as {kind}:", {value: n for (k, value), n in mask_counts.items() if k == kind})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    folder = parser.parse_args().folder
    with tempfile.TemporaryDirectory() as data:
        os.environ.update(DJANGO_SETTINGS_MODULE="skillops.settings", SKILLOPS_DATA_DIR=data)
        django.setup()
        call_command("migrate", verbosity=0)
        measure_cpu()
    check_generated_ids()
    check_source_code()
    if folder:
        check_conversations(folder)


if __name__ == "__main__":
    main()
