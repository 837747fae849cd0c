"""The fixed order in which a scan's random sample is reviewed.

The weekly mis-route rate depends on that order, so a scan remembers it after its suspects have expired.
"""

import hashlib
from collections import defaultdict

from django.db import transaction
from django.db.models import QuerySet

from skillops.quality.suspects.models import Scan, Suspect


def sort_key(trace_id: str, span_id: str) -> str:
    """A call's position in the sample. It is a hash, so it is independent of how suspect the call is."""
    return hashlib.sha256(f"{trace_id} {span_id}".encode()).hexdigest()


def sort_keys(scan: Scan) -> list[str]:
    """The sort keys of the scan's whole sample, in order, including the calls that have expired."""
    stored = scan.suspects.filter(sampled=True).values_list("trace_id", "span_id")
    return sorted({*scan.expired_sample, *(sort_key(*call) for call in stored)})


@transaction.atomic
def expire(suspects: QuerySet[Suspect]) -> None:
    """Delete these suspects. Each scan keeps the sort keys of those that were in its sample."""
    expired = defaultdict(set)
    for scan_id, *call in suspects.filter(sampled=True).values_list("scan", "trace_id", "span_id"):
        expired[scan_id].add(sort_key(*call))
    for scan in Scan.objects.filter(pk__in=expired).select_for_update():
        scan.expired_sample = sorted(expired[scan.pk].union(scan.expired_sample))
        scan.save(update_fields=["expired_sample"])
    suspects.delete()
