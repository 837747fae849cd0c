"""Request bodies that are small to send and would be huge to hold.

INTAKE and OTLP map a name to a function that makes a body for a limit of `size` bytes. The functions in
OTHERS and SLOW take no argument.
"""

import gzip
import io
import json
import zipfile
from typing import NamedTuple

import openpyxl
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test.client import BOUNDARY, MULTIPART_CONTENT, encode_multipart

from tests.support import otel
from tests.support.members import event
from tests.support.otel import JSON, PROTOBUF

MIB = 2**20


class OversizedBody(NamedTuple):
    path: str
    body: bytes
    content_type: str = JSON
    encoding: str = ""


def filled(size, unit, before=b"", after=b""):
    """About `size` bytes: `unit` repeated, between `before` and `after`."""
    return before + unit * ((size - len(before) - len(after) - 64) // len(unit)) + after


def packed(path, body, content_type=JSON):
    return OversizedBody(path, gzip.compress(body, 1), content_type, "gzip")


def events(unit, before=b"", after=b""):
    """A maker of a gzipped body for the events route, `filled` with these bytes."""
    return lambda size: packed("/api/v1/events", filled(size, unit, before, after))


def otlp_json(unit, before, after):
    return lambda size: packed("/v1/traces", filled(size, unit, before, after))


def field(number, content):
    """A protobuf field that holds a message."""
    head, length = bytearray([number << 3 | 2]), len(content)
    while length > 0x7F:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length]) + content


def protobuf(unit, *field_numbers):
    """A maker of an export that repeats `unit` inside the nested messages with these field numbers."""

    def make(size):
        body = filled(size, unit)
        for number in reversed(field_numbers):
            body = field(number, body)
        return packed("/v1/traces", body, PROTOBUF)

    return make


def nested_protobuf(size):
    value = b""
    for _ in range(2000):
        value = field(5, field(1, value))  # an AnyValue whose array holds the last one
    return packed("/v1/traces", field(1, field(1, field(1, field(2, value)))), PROTOBUF)


def shared_resource(size):
    spans = [otel.span(id=number) for number in range(1, 2000)]
    return packed("/v1/traces", json.dumps(otel.request(*spans, resource={"note": "x" * MIB})).encode())


def resource_of_many_scopes(size):
    export = otel.request(resource=dict.fromkeys(map(str, range(size // 1000)), 1))
    export["resourceSpans"][0]["scopeSpans"] = [{}] * (size // 1000)
    return packed("/v1/traces", json.dumps(export).encode())


EVENT = json.dumps(event(start_time=1.7e9), separators=(",", ":")).encode()
OPEN_EVENT = EVENT[:-1] + b',"params":'  # an event's JSON, up to where its params begin
SPANS = b'{"resourceSpans":[{"scopeSpans":[{"spans":['  # an export's JSON, up to its first span

INTAKE = {
    "zeros past the limit": lambda size: packed("/api/v1/events", bytes(4 * size)),
    "empty gzip members": lambda size: OversizedBody(
        "/api/v1/events", filled(size, gzip.compress(b"")), JSON, "gzip"
    ),
    "gzip padding": lambda size: OversizedBody(
        "/api/v1/events", filled(size, b"\0", gzip.compress(b"")), JSON, "gzip"
    ),
    "empty objects": events(b"{},", b"[", b"{}]"),
    "empty objects in one event": events(b"{},", OPEN_EVENT + b"[", b"{}]}"),
    "fractions in one event": events(b"0.1,", OPEN_EVENT + b"[", b"0]}"),
    "opening brackets": events(b"["),
    "opening objects": events(b'{"a":'),
    "blank lines": events(b"\n", b"x\n", b"x"),
    "lines of empty objects": events(b"{}\n"),
    "lines of empty lists": events(b"[]\n"),
    "lines of one letter": events(b"x\n"),
    "strings after deep nesting": events(b'""', b"[" * 2000),
    "escapes": events(b"\\\\\\ud800ab", b'"', b'"'),
    "minimal events": events(EVENT + b",", b"[", EVENT + b"]"),
}
OTLP = {
    "empty JSON spans": otlp_json(b"{},", SPANS, b"{}]}]}]}"),
    "empty JSON spans, spaced": otlp_json(b"{},".ljust(40), SPANS, b"{}]}]}]}"),
    "empty JSON attributes": otlp_json(b"{},", SPANS + b'{"attributes":[', b"{}]}]}]}]}"),
    # Each unit is a tag and the length 0. The numbers are the enclosing fields, from resource_spans down.
    "empty protobuf resources": protobuf(b"\x0a\x00"),
    "empty protobuf spans": protobuf(b"\x12\x00", 1, 2),
    "empty protobuf spans, padded tags": protobuf(b"\x92\x00\x00", 1, 2),
    "empty protobuf attributes": protobuf(b"\x4a\x00", 1, 2, 2),
    "nested protobuf": nested_protobuf,
    "a large resource for every span": shared_resource,
    "a large resource for every scope": resource_of_many_scopes,
}


def posted(path, value):
    return OversizedBody(f"/api/v1/{path}", value if isinstance(value, bytes) else json.dumps(value).encode())


def uploaded(path, name, content, **fields):
    form = {name: SimpleUploadedFile("upload", content), **fields}
    return OversizedBody(f"/api/v1/{path}", encode_multipart(BOUNDARY, form), MULTIPART_CONTENT)


def pushed(path, content, copies=1):
    """A push of that many copies of one file."""
    files = [{"path": f"s{number}/{path}", "content": content} for number in range(copies)]
    return posted("registry/push", {"files": files})


def aliases(levels):
    """YAML whose aliases expand to 9 ** `levels` values."""
    lines = [f"  k{n}: &k{n} [{', '.join([f'*k{n - 1}' if n else 'x'] * 9)}]" for n in range(levels)]
    return "\n".join(["description: d", "extra:", *lines])


def whitelist(content):
    return uploaded("whitelists/preview", "members", content, group="staff")


def workbook(part, after, unit, count):
    """The upload of `workbook_with(...)` as a whitelist."""
    return whitelist(workbook_with(part, after, unit, count))


def workbook_with(part, after, unit, count):
    """A workbook with `count` copies of `unit` inserted after the bytes `after` in its file `part`."""
    book, original, result = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    book.active.append(["u1"])
    book.save(original)
    with zipfile.ZipFile(original) as source, zipfile.ZipFile(result, "w", zipfile.ZIP_DEFLATED) as archive:
        assert after in source.read(part)
        for name in source.namelist():
            content = source.read(name)
            archive.writestr(
                name, content.replace(after, after + unit * count, 1) if name == part else content
            )
    return result.getvalue()


SHEET = "xl/worksheets/sheet1.xml"
LISTED_SHEET = (
    b'<sheet xmlns:r="http://schemas.openxmlformats.org/officeDocument/2006/relationships" '
    b'name="a" sheetId="1" r:id="rId1"/>'
)
HEADER = b"request,expected_skill\n"  # of a CSV file of cases

# Bodies for routes other than the intake. Those routes have fixed limits, which no setting changes.
OTHERS = {
    "a list of wrong items": lambda: posted("registry/baseline", {"skills": [0] * 400_000}),
    "many keys": lambda: posted("skills/refund/pause", dict.fromkeys(map(str, range(200_000)), 0)),
    "empty objects as ids": lambda: posted("groups", filled(32 * MIB, b"{},", b'{"members":[', b"{}]}")),
    "empty objects in a manifest": lambda: posted("skills/a/versions", filled(4 * MIB, b"{},", b"[", b"{}]")),
    "JSON inside a field": lambda: posted("cases", {"history": "[" + "{}," * 600_000 + "{}]"}),
    "YAML aliases": lambda: pushed("skill.yaml", aliases(30)),
    "YAML aliases in many files": lambda: pushed("skill.yaml", aliases(5), copies=1000),
    "YAML nesting": lambda: pushed("skill.yaml", "[" * 3 * MIB),
    "empty tools": lambda: pushed("tools.json", '{"tools":[' + "{}," * MIB + "{}]}", copies=4),
    "workbook past its size": lambda: workbook(SHEET, b"<sheetData>", b" ", count=40 * MIB),
    "workbook of one wide row": lambda: workbook(SHEET, b'<row r="1">', b"<c/>", count=7 * MIB),
    "workbook of styles": lambda: workbook("xl/styles.xml", b'<cellXfs count="1">', b"<xf/>", count=6 * MIB),
    "workbook of one sheet many times": lambda: workbook(
        "xl/workbook.xml",
        b"<sheets>",
        LISTED_SHEET,
        count=2000,
    ),
    "ids: blank lines": lambda: whitelist(filled(16 * MIB, b"\r")),
    "ids: empty columns": lambda: whitelist(filled(16 * MIB, b",", b"user_id,name\n")),
    "ids: empty objects": lambda: whitelist(filled(16 * MIB, b"{},", b"[", b"{}]")),
    "ids: one quoted value": lambda: whitelist(filled(16 * MIB, b'a""', b'"', b'"')),
    "cases: blank lines": lambda: uploaded("cases/import", "file", filled(32 * MIB, b"\n", HEADER)),
    "cases: empty columns": lambda: uploaded("cases/import", "file", filled(32 * MIB, b",", HEADER)),
    "cases: empty objects": lambda: uploaded(
        "cases/import", "file", filled(32 * MIB, b"{},", b'{"history":[', b"{}]}")
    ),
}
# The slowest to refuse: these just pass the quick checks that run before parsing.
SLOW = {
    "events just under the count of values": lambda: packed(
        "/api/v1/events", b"[[" + b"0.1," * 3_990_000 + b"0]]"
    ),
    "workbook of empty rows": lambda: workbook(SHEET, b"<sheetData>", b"<row/>", count=1_400_000),
    "workbook of strings": lambda: workbook(
        SHEET, b"</row>", b'<row><c t="inlineStr"><is><t>a</t></is></c></row>', count=370_000
    ),
    "ids: a wide table": lambda: whitelist(b"user_id,name\n" + (b"a," * 1000 + b"\n") * 1990 + b"null,a"),
}
