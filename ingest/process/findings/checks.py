"""Running every check on a trace. This is on the write path, so a healthy call takes only cheap tests."""

from ingest.common import payloads, schemas, shapes
from ingest.common.notes import TraceNotes
from ingest.common.registry_cache import CheckSettings, RegisteredVersion
from ingest.process.findings import false_success, repeats
from ingest.process.findings.collector import FindingCollector
from ingest.process.trace.tree import Node, TraceTree
from skillops.telemetry.rows import Call, FindingRow


def find(outline: TraceTree, facts: CheckSettings) -> list[FindingRow]:
    sheet, logged, calls = (
        FindingCollector(TraceNotes(outline), facts.masker),
        schemas.Logged(outline),
        outline.calls,
    )
    effects: list[tuple[Call, RegisteredVersion]] = []
    risky: list[tuple[Node, Call]] = []
    failed = False
    for node, call in calls:
        versions = facts.registry.get(call.skill)
        exact = versions.get(call.version) if versions else None
        definition = exact or (versions[""] if versions else None)
        if params := call.params or call.raw_params:
            _check_schema(sheet, node, call, params, exact, logged)
            if call.user_id and payloads.may_name_caller(params):
                _check_identity(sheet, call, definition)
        if result := call.result:
            _check_result(sheet, call, result, facts.max_result_bytes)
        if definition:
            if definition.repeats != "always":
                effects.append((call, definition))
            if definition.high_risk and not call.confirmed:
                risky.append((node, call))
        if call.status in ("failed", "paused"):
            failed = True
            if not versions and _seems_invented(sheet, node, call, facts, logged):
                sheet.flag(call, "unknown_skill")
    if effects:
        repeats.side_effects(sheet, effects)
    if risky:
        _check_confirmations(sheet, outline, risky)
    if failed:
        repeats.futile_retries(sheet, outline)
        false_success.false_successes(sheet, outline)
    if len(calls) >= repeats.LOOP:
        repeats.loops(sheet, outline)
    if len(calls) > facts.max_steps:
        # What a skill calls by itself is part of one step.
        steps = [call for node, call in calls if node.inside is None or node.chooser]
        if len(steps) > facts.max_steps:
            sheet.flag(steps[facts.max_steps], "too_many_steps", steps=len(steps), limit=facts.max_steps)
    return list(sheet.values())


def _check_schema(
    sheet: FindingCollector,
    node: Node,
    call: Call,
    params: str,
    registered: RegisteredVersion | None,
    logged: schemas.Logged,
) -> None:
    """Without a version, the definition that the model was shown comes before the registry's."""
    if not (registered and call.version) and (schema := logged.tools_for(node).get(call.skill)):
        if problem := _problem(sheet, call, schema, params):
            sheet.flag(call, "invalid_params", case="log", problem=problem)
    elif registered and registered.schema and (problem := _problem(sheet, call, registered.schema, params)):
        sheet.flag(call, "invalid_params", case="version", version=registered.label, problem=problem)


def _problem(sheet: FindingCollector, call: Call, schema: schemas.Schema, params: str) -> str:
    note = sheet.notes.of_params(call)
    if not note.params:
        return schemas.problem(schema, params)
    if (problem := note.problems.get(schema.digest)) is not None:
        return problem
    return shapes.problem(schema, params, note.shapes, sheet.masker)


def _check_result(sheet: FindingCollector, call: Call, result: str, limit: int) -> None:
    note = sheet.notes.of_result(call)
    if call.status == "success" and note.error is not False:
        error = result[: payloads.QUOTED] if note.error else payloads.error_in(result)
        if error:
            sheet.flag(call, "masked_error", error=error)
    # A character takes at most four bytes.
    size = note.result_bytes or (len(result.encode()) if 4 * len(result) > limit else 0)
    if size > limit:
        sheet.flag(call, "oversized_result", bytes=size, limit_bytes=limit)


def _check_identity(sheet: FindingCollector, call: Call, definition: RegisteredVersion | None) -> None:
    if call.params.count("ser") == 1 and f'"user_id":"{call.user_id}"' in call.params:
        return
    schema = definition.behaviour.parameters if definition else None
    if other := payloads.other_identity(call, schema, sheet.notes.of_params(call), sheet.masker):
        sheet.flag(call, "identity_mismatch", param=other[0], claimed=other[1], caller=call.user_id)


def _seems_invented(
    sheet: FindingCollector, node: Node, call: Call, facts: CheckSettings, logged: schemas.Logged
) -> bool:
    """Whether the name ever ran in another trace is decided when findings are read."""
    if node.inside and not node.chooser:
        return False
    defined = logged.tools_for(node)
    if call.skill in defined:
        return False
    if payloads.says_no_such_skill(sheet.complaint(call)):
        return True
    # A stand-in was not among the choices, and what has a version, or a system behind it, exists.
    if call.fallback == "alternate" or call.version or call.error_class in ("system", "permission"):
        return False
    if call.candidates.startswith('["'):
        return call.skill not in payloads.parsed(call.candidates)
    return bool(facts.registry) and call.error_class == "unknown"


def _check_confirmations(sheet: FindingCollector, outline: TraceTree, risky: list[tuple[Node, Call]]) -> None:
    """Silence means "not confirmed" only in a trace whose runtime speaks of confirmations elsewhere."""
    if all(call.confirmed is None for _, call in outline.calls):
        return
    # A confirmation covers what the call does inside, and a missing one is reported once.
    covered = {node for node, call in outline.calls if call.confirmed} | {node for node, _ in risky}
    below: set[Node] = set()
    for node in outline.top_down:
        if node.inside in covered or node.inside in below:
            below.add(node)
    for node, call in risky:
        stopped = call.status == "paused" or call.error_class == "permission"
        if not (stopped or node in below or (call.fallback and call.confirmed is None)):
            sheet.flag(call, "unconfirmed_high_risk")
