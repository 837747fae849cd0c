"""Running every check on a trace. This is on the write path, so a healthy call takes only cheap tests."""

import re
from dataclasses import dataclass, field

from ingest.common import notes, payloads, schemas
from ingest.common.payloads import MAX_QUOTE_LENGTH
from ingest.common.registry_cache import RegisteredVersion, Registry, load_registry
from ingest.process.findings import false_success, repeats
from ingest.process.findings.collector import FindingCollector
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

_TARGETS_OTHER_USER = re.compile(
    r"(?<![a-z])(?:share|invite|assign|mention|follow|block|ban|recipient|receiver|target|other)s?(?![a-z])"
    r"|接收|收件|收款|对方|目标",
    re.IGNORECASE,
)

_SELF_VALUES = ("", "me", "self", "current")


@dataclass(frozen=True)
class CheckSettings:
    """The project's registry, thresholds and masker, as the checks need them."""

    registry: Registry = field(default_factory=dict)
    max_steps: int = MAX_STEPS
    max_result_bytes: int = MAX_RESULT_BYTES
    # Checks mask a text before they read it, so that they find the same whether or not masking was on.
    masker: Masker = DEFAULT_MASKER

    @classmethod
    def load(cls, project: Project) -> "CheckSettings":
        limits = configuration.thresholds(project.id)
        masker = policies.widest_masker(project.id)
        return cls(load_registry(project), limits.max_steps, limits.max_result_bytes, masker)


def find(tree: TraceTree, settings: CheckSettings) -> list[FindingRow]:
    findings, calls = FindingCollector(tree, settings.masker), tree.calls
    effects: list[tuple[Call, RegisteredVersion]] = []
    risky: list[tuple[Node, Call]] = []
    failed = False
    for node, call in calls:
        versions = settings.registry.get(call.skill)
        exact = versions.get(call.version) if versions else None
        definition = exact or (versions[""] if versions else None)
        if params := call.params or call.raw_params:
            _check_schema(findings, node, call, params, exact)
            if call.user_id and payloads.may_name_caller(params):
                _check_identity(findings, call, definition)
        if result := call.result:
            _check_result(findings, call, result, settings.max_result_bytes)
        if definition:
            if definition.safe_to_repeat != "always":
                effects.append((call, definition))
            if definition.high_risk and not call.confirmed:
                risky.append((node, call))
        if call.status in ("failed", "paused"):
            failed = True
            if not versions and _seems_nonexistent(findings, node, call, settings):
                findings.flag(call, "unknown_skill")
    if effects:
        repeats.check_side_effects(findings, effects)
    if risky:
        _check_confirmations(findings, tree, risky)
    if failed:
        repeats.check_futile_retries(findings, tree)
        false_success.check(findings, tree)
    if len(calls) >= repeats.MIN_LOOP_CALLS:
        repeats.check_loops(findings, tree)
    if len(calls) > (limit := settings.max_steps):
        # Calls that a skill makes by itself are part of its step.
        steps = [call for node, call in calls if node.enclosing_call is None or node.chosen_by]
        if len(steps) > limit:
            findings.flag(steps[limit], "too_many_steps", steps=len(steps), limit=limit)
    return list(findings.values())


def _check_identity(findings: FindingCollector, call: Call, definition: RegisteredVersion | None) -> None:
    """Flag a param that holds a user id other than the caller's."""
    # Most calls name one user, the caller, and need no parsing. "ser" matches "user" and "User".
    if call.params.count("ser") == 1 and f'"user_id":"{call.user_id}"' in call.params:
        return
    if _TARGETS_OTHER_USER.search(call.skill):
        return
    schema = definition.behaviour.parameters if definition else None
    note, masker = findings.notes.for_params(call), findings.masker
    caller, properties = call.user_id.casefold(), (schema or {}).get("properties", {})
    claimed = payloads.caller_params(payloads.parse(call.params))
    # If one param holds the caller's id, another id is that of the other party.
    if any(value.casefold() == caller for value in claimed.values()):
        return
    if note.callers:  # the ids are masked, so compare the digests that intake noted
        if masker.digest(caller.encode()) in note.callers.values():
            return
        own = {masker.digest(word.encode()) for word in _SELF_VALUES}
        claimed = {name: value for name, value in claimed.items() if note.callers.get(name) not in own}
    for name, value in claimed.items():
        property_schema = properties.get(name)
        description = str(property_schema.get("description", "")) if isinstance(property_schema, dict) else ""
        if value.casefold() not in _SELF_VALUES and not _TARGETS_OTHER_USER.search(description):
            other = value[:MAX_QUOTE_LENGTH]
            findings.flag(call, "identity_mismatch", param=name, claimed=other, caller=call.user_id)
            return


def _check_schema(
    findings: FindingCollector, node: Node, call: Call, params: str, registered: RegisteredVersion | None
) -> None:
    """Validate the params. If the call has no version, prefer the schema that the model was shown."""
    logged = None if registered and call.version else findings.logged_tools.tools_for(node).get(call.skill)
    schema = logged or (registered.schema if registered else None)
    if not schema or not (problem := _problem(findings, call, schema, params)):
        return
    if logged:
        findings.flag(call, "invalid_params", case="log", problem=problem)
    elif registered:
        findings.flag(call, "invalid_params", case="version", version=registered.label, problem=problem)


def _problem(findings: FindingCollector, call: Call, schema: schemas.Schema, params: str) -> str:
    """Return the first validation error. For masked params, use what intake noted before masking."""
    note = findings.notes.for_params(call)
    if not note.params:
        return schemas.first_problem(schema, params)
    if (problem := note.problems.get(schema.digest)) is not None:
        return problem
    return notes.first_problem_by_shapes(schema, params, note.shapes, findings.masker)


def _check_result(findings: FindingCollector, call: Call, result: str, limit: int) -> None:
    note = findings.notes.for_result(call)
    if call.status == "success" and note.error is not False:
        error = result[:MAX_QUOTE_LENGTH] if note.error else payloads.error_in(result)
        if error:
            findings.flag(call, "masked_error", error=error)
    # A character takes at most four bytes.
    size = note.result_bytes or (len(result.encode()) if 4 * len(result) > limit else 0)
    if size > limit:
        findings.flag(call, "oversized_result", bytes=size, limit_bytes=limit)


def _seems_nonexistent(findings: FindingCollector, node: Node, call: Call, settings: CheckSettings) -> bool:
    """Whether the model seems to have made the skill up. Reading a finding checks if it ran elsewhere."""
    if node.enclosing_call and not node.chosen_by:
        return False
    defined = findings.logged_tools.tools_for(node)
    if call.skill in defined:
        return False
    if _NO_SUCH_SKILL.search(findings.error_text(call)):
        return True
    # An alternate is not among the candidates. A skill with a version, or with one of these errors, exists.
    if call.fallback == "alternate" or call.version or call.error_class in ("system", "permission"):
        return False
    if call.candidates.startswith('["'):
        return call.skill not in payloads.parse(call.candidates)
    return bool(settings.registry) and call.error_class == "unknown"


def _check_confirmations(findings: FindingCollector, tree: TraceTree, risky: list[tuple[Node, Call]]) -> None:
    """Flag unconfirmed high-risk calls, but only if some call in the trace reports on confirmation."""
    if all(call.confirmed is None for _, call in tree.calls):
        return
    # A confirmation covers the call's nested calls, and a missing one is flagged only on the outermost.
    covered = {node for node, call in tree.calls if call.confirmed} | {node for node, _ in risky}
    below: set[Node] = set()
    for node in tree.top_down:
        if node.enclosing_call in covered or node.enclosing_call in below:
            below.add(node)
    for node, call in risky:
        stopped = call.status == "paused" or call.error_class == "permission"
        if not (stopped or node in below or (call.fallback and call.confirmed is None)):
            findings.flag(call, "unconfirmed_high_risk")
