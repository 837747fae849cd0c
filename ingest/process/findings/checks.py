"""Running every check on a trace. This is on the write path, so a healthy call takes only cheap tests."""

import re
from dataclasses import dataclass, field
from typing import Any

from ingest.common import payloads, schemas, shapes
from ingest.common.notes import Note
from ingest.common.payloads import MAX_QUOTE_LENGTH, caller_params, parse
from ingest.common.registry_cache import RegisteredVersion, Registry, load_registry
from ingest.process.findings import collector, false_success, repeats
from ingest.process.findings.collector import FindingCollector, TraceNotes
from ingest.process.trace.tree import Node, TraceTree
from skillops.accounts.models import Project
from skillops.findings import configuration
from skillops.findings.models import MAX_RESULT_BYTES, MAX_STEPS
from skillops.masking import policies
from skillops.masking.masker import DEFAULT_MASKER, Masker
from skillops.telemetry.rows import Call, FindingRow

_NO_SUCH_SKILL = re.compile(
    r"(?:unknown|no[ _]?such|undefined|unregistered|unrecogni[sz]ed|not a valid)[ _]?(?:tool|skill|function)"
    r"|(?:tool|skill|function)[ _]?(?:['\"`]?[\w.-]{1,80}['\"`]? )?(?:is |was )?"
    r"(?:not[ _]?(?:found|registered|defined)|does ?n[o']t exist)"
    r"|no (?:tool|skill|function) (?:is )?(?:named|called)"
    r"|(?:工具|技能|函数).{0,40}(?:不存在|未注册)|(?:未知|未找到|找不到)的?(?:工具|技能|函数)",
    re.IGNORECASE,
)


def says_no_such_skill(complaint: str) -> bool:
    return bool(_NO_SUCH_SKILL.search(complaint))


_ABOUT_OTHERS = re.compile(
    r"(?<![a-z])(?:share|invite|assign|mention|follow|block|ban|recipient|receiver|target|other)s?(?![a-z])"
    r"|接收|收件|收款|对方|目标",
    re.IGNORECASE,
)


_ONESELF = ("", "me", "self", "current")


def _other_identity(
    call: Call, schema: dict[str, Any] | None, note: Note, masker: Masker
) -> tuple[str, str] | None:
    """The param that names a user other than the caller, and its value."""
    if _ABOUT_OTHERS.search(call.skill):
        return None
    caller, properties = call.user_id.casefold(), (schema or {}).get("properties", {})
    claimed = caller_params(parse(call.params))
    # Beside the caller's own id, another is the other party's.
    if any(value.casefold() == caller for value in claimed.values()):
        return None
    if note.callers:
        if masker.digest(caller.encode()) in note.callers.values():
            return None
        own = {masker.digest(word.encode()) for word in _ONESELF}
        claimed = {name: value for name, value in claimed.items() if note.callers.get(name) not in own}
    for name, value in claimed.items():
        described = properties.get(name)
        meaning = str(described.get("description", "")) if isinstance(described, dict) else ""
        if value.casefold() not in _ONESELF and not _ABOUT_OTHERS.search(meaning):
            return name, value[:MAX_QUOTE_LENGTH]
    return None


@dataclass(frozen=True)
class CheckSettings:
    registry: Registry = field(default_factory=dict)
    max_steps: int = MAX_STEPS
    max_result_bytes: int = MAX_RESULT_BYTES
    # Checks that read words pass them through this, so they read the same whether or not masking was on.
    masker: Masker = DEFAULT_MASKER

    @classmethod
    def of(cls, project: Project) -> "CheckSettings":
        limits = configuration.thresholds(project.id)
        return cls(
            load_registry(project),
            limits.max_steps,
            limits.max_result_bytes,
            policies.widest_masker(project.id),
        )


def find(outline: TraceTree, facts: CheckSettings) -> list[FindingRow]:
    sheet, logged, calls = (
        FindingCollector(TraceNotes(outline), facts.masker),
        collector.LoggedTools(outline),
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
        repeats.check_side_effects(sheet, effects)
    if risky:
        _check_confirmations(sheet, outline, risky)
    if failed:
        repeats.check_futile_retries(sheet, outline)
        false_success.check(sheet, outline)
    if len(calls) >= repeats.MIN_LOOP_CALLS:
        repeats.check_loops(sheet, outline)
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
    logged: collector.LoggedTools,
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
        return schemas.first_problem(schema, params)
    if (problem := note.problems.get(schema.digest)) is not None:
        return problem
    return shapes.first_problem(schema, params, note.shapes, sheet.masker)


def _check_result(sheet: FindingCollector, call: Call, result: str, limit: int) -> None:
    note = sheet.notes.of_result(call)
    if call.status == "success" and note.error is not False:
        error = result[: payloads.MAX_QUOTE_LENGTH] if note.error else payloads.error_in(result)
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
    if other := _other_identity(call, schema, sheet.notes.of_params(call), sheet.masker):
        sheet.flag(call, "identity_mismatch", param=other[0], claimed=other[1], caller=call.user_id)


def _seems_invented(
    sheet: FindingCollector, node: Node, call: Call, facts: CheckSettings, logged: collector.LoggedTools
) -> bool:
    """Whether the name ever ran in another trace is decided when findings are read."""
    if node.inside and not node.chooser:
        return False
    defined = logged.tools_for(node)
    if call.skill in defined:
        return False
    if says_no_such_skill(sheet.complaint(call)):
        return True
    # A stand-in was not among the choices, and what has a version, or a system behind it, exists.
    if call.fallback == "alternate" or call.version or call.error_class in ("system", "permission"):
        return False
    if call.candidates.startswith('["'):
        return call.skill not in payloads.parse(call.candidates)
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
