"""Running every check on a trace. This is on the write path, so a healthy call takes only cheap tests."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from ingest.common import notes, payloads, schemas
from ingest.common.payloads import MAX_QUOTE_LENGTH
from ingest.common.registry_cache import DEFAULT_LABEL, RegisteredVersion, Registry, load_registry
from ingest.process.findings import false_success, repeats
from ingest.process.findings.collector import FindingCollector
from ingest.process.findings.observed_schemas import ObservedSchemas
from ingest.process.trace import coding_agents
from ingest.process.trace.tree import Node, TraceTree
from skillops.accounts.models import Project
from skillops.findings import configuration
from skillops.findings.models import MAX_RESULT_BYTES, MAX_STEPS
from skillops.masking import policies
from skillops.masking.masker import DEFAULT_MASKER, Masker
from skillops.masking.masks import MASK
from skillops.telemetry.rows import Call, FindingRow
from skillops.telemetry.spans import BUILT_IN_SERVER, STAND_IN_SOURCE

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

_SELF_VALUES = ("", "me", "self", "current")  # user ids that mean the caller


@dataclass(frozen=True)
class CheckSettings:
    """The project's registry, thresholds and masker, as the checks need them."""

    registry: Registry = field(default_factory=dict)
    max_steps: int = MAX_STEPS
    max_result_bytes: int = MAX_RESULT_BYTES
    # Checks mask a text before they read it, so that findings are the same with masking on or off.
    masker: Masker = DEFAULT_MASKER
    observed_schemas: ObservedSchemas = field(default_factory=ObservedSchemas)

    @classmethod
    def load(cls, project: Project) -> "CheckSettings":
        thresholds = configuration.thresholds(project.id)
        masker = policies.widest_masker(project.id)
        limits = thresholds.max_steps, thresholds.max_result_bytes
        return cls(load_registry(project), *limits, masker, ObservedSchemas(project.id))


def find(tree: TraceTree, settings: CheckSettings) -> list[FindingRow]:
    findings, calls = FindingCollector(tree, settings.masker), tree.calls
    side_effect_calls: list[tuple[Call, RegisteredVersion]] = []
    unconfirmed_calls: list[tuple[Node, Call]] = []
    has_failure = False
    for node, call in calls:
        versions = settings.registry.get(call.skill)
        exact_version = versions.get(call.version) if versions else None  # "" finds DEFAULT_LABEL
        version = exact_version or (versions[DEFAULT_LABEL] if versions else None)
        if params := call.params or call.raw_params:
            _check_schema(findings, node, call, params, exact_version)
            if call.status == "failed" and not versions and call.error_class in ("param", "unknown"):
                _check_observed_schemas(findings, node, call, params, settings.observed_schemas)
            if call.user_id and payloads.may_name_caller(params):
                _check_identity(findings, call, version)
        if result := call.result:
            _check_result(findings, call, result, settings.max_result_bytes)
        if version:
            if version.safe_to_repeat != "always":
                side_effect_calls.append((call, version))
            if version.high_risk and not call.confirmed:
                unconfirmed_calls.append((node, call))
        if call.status in ("failed", "paused"):
            has_failure = True
            if _was_refused_as_not_offered(findings, node, call):
                findings.flag(call, "unknown_skill", case="not_offered")
            elif not versions and _seems_nonexistent(findings, node, call, settings):
                findings.flag(call, "unknown_skill")
    if side_effect_calls:
        repeats.check_side_effects(findings, side_effect_calls)
    if unconfirmed_calls:
        _check_confirmations(findings, tree, unconfirmed_calls)
    if has_failure:
        repeats.check_futile_retries(findings, tree)
        false_success.check(findings, tree)
    if len(calls) >= repeats.MIN_LOOP_CALLS:
        repeats.check_loops(findings, tree)
    if len(calls) > settings.max_steps:
        _check_steps(findings, tree, settings.max_steps)
    return list(findings.values())


def _check_steps(findings: FindingCollector, tree: TraceTree, limit: int) -> None:
    """A step is a call that the agent chose, unless it is a coding agent's own tool, such as Read."""
    by_request = defaultdict(list)
    for node, call in tree.calls:
        if (node.enclosing_call is None or node.chosen_by) and call.server != BUILT_IN_SERVER:
            # A coding agent's trace may be a whole conversation.
            by_request[call.context if node.span.source in coding_agents.SOURCES else ""].append(call)
    for steps in by_request.values():
        if len(steps) > limit:
            findings.flag(steps[limit], "too_many_steps", steps=len(steps), limit=limit)


def _check_identity(findings: FindingCollector, call: Call, version: RegisteredVersion | None) -> None:
    """Flag a param that holds a user id other than the caller's."""
    # Most calls name one user, the caller, and need no parsing. "ser" matches "user" and "User".
    if call.params.count("ser") == 1 and f'"user_id":"{call.user_id}"' in call.params:
        return
    if _TARGETS_OTHER_USER.search(call.skill):
        return
    schema = version.behaviour.parameters if version else None
    note, masker = findings.masking_notes.for_params(call), findings.masker
    caller_id, properties = call.user_id.casefold(), (schema or {}).get("properties", {})
    claimed_ids = payloads.caller_params(payloads.parse(call.params))
    # If one param holds the caller's id, another id is that of the other party.
    if any(value.casefold() == caller_id for value in claimed_ids.values()):
        return
    if note.callers:  # the ids are masked, so compare the digests that intake noted
        if masker.digest(caller_id.encode()) in note.callers.values():
            return
        self_digests = {masker.digest(word.encode()) for word in _SELF_VALUES}
        claimed_ids = {k: v for k, v in claimed_ids.items() if note.callers.get(k) not in self_digests}
    for name, value in claimed_ids.items():
        property_schema = properties.get(name)
        description = str(property_schema.get("description", "")) if isinstance(property_schema, dict) else ""
        if value.casefold() not in _SELF_VALUES and not _TARGETS_OTHER_USER.search(description):
            other_id = value[:MAX_QUOTE_LENGTH]
            findings.flag(call, "identity_mismatch", param=name, claimed=other_id, caller=call.user_id)
            return


def _check_schema(
    findings: FindingCollector, node: Node, call: Call, params: str, version: RegisteredVersion | None
) -> None:
    """Validate the params. Unless the call names a registered version, prefer the schema the model saw."""
    tool = None if version and call.version else findings.span_tools.tool_for(node)
    shown_schema = tool.schema if tool else None
    schema = shown_schema or (version.schema if version else None)
    if not schema or not (problem := _schema_problem(findings, call, schema, params)):
        return
    if shown_schema:  # `case` chooses the wording of the finding's message
        findings.flag(call, "invalid_params", case="log", problem=problem)
    elif version:
        findings.flag(call, "invalid_params", case="version", version=version.label, problem=problem)


def _check_observed_schemas(
    findings: FindingCollector, node: Node, call: Call, params: str, observed: ObservedSchemas
) -> None:
    """Explain a failure by the schemas that other traces showed at the time, if its own trace has none.

    A call that succeeded is not checked: if it breaks such a schema, the schema was probably not its own.
    """
    if (tool := findings.span_tools.tool_for(node)) and tool.parameters_json:
        return
    problems = [each and _schema_problem(findings, call, each, params) for each in observed.in_use_for(call)]
    if problems and all(problems):
        findings.flag(call, "invalid_params", case="observed", problem=problems[0])


def _schema_problem(findings: FindingCollector, call: Call, schema: schemas.Schema, params: str) -> str:
    """Return the first validation error. For masked params, use what intake noted before masking."""
    note = findings.masking_notes.for_params(call)
    # Params that were taken from a model's message may have masks and no note.
    if not (note.params or ("#" in params and MASK.search(params))):
        return schemas.first_problem(schema, params)
    if (problem := note.problems.get(schema.digest)) is not None:
        return problem
    return notes.first_problem_by_shapes(schema, params, note.shapes, findings.masker)


def _check_result(findings: FindingCollector, call: Call, result: str, limit: int) -> None:
    note = findings.masking_notes.for_result(call)
    # `note.error` is None unless masking changed the answer. A built-in tool may well read a log of errors.
    if call.status == "success" and note.error is not False and call.server != BUILT_IN_SERVER:
        error = result[:MAX_QUOTE_LENGTH] if note.error else payloads.error_in(result)
        if error:
            findings.flag(call, "masked_error", error=error)  # a hidden error; unrelated to masking
    # A character takes at most four bytes.
    size = note.result_bytes or (len(result.encode()) if 4 * len(result) > limit else 0)
    if size > limit:
        findings.flag(call, "oversized_result", bytes=size, limit_bytes=limit)


def _was_refused_as_not_offered(findings: FindingCollector, node: Node, call: Call) -> bool:
    """Whether a model asked for a tool outside its list, and none ran. The skill may exist elsewhere."""
    has_models_list = call.candidates and not node.span.candidates and call.status == "failed"
    if not has_models_list or {call.skill, node.span.name} & set(payloads.parse(call.candidates)):
        return False
    return node.span.source == STAND_IN_SOURCE or bool(_NO_SUCH_SKILL.search(findings.error_text(call)))


def _seems_nonexistent(findings: FindingCollector, node: Node, call: Call, settings: CheckSettings) -> bool:
    """Whether the model seems to have invented the skill. The findings query later checks if it ever ran."""
    if node.enclosing_call and not node.chosen_by:
        return False
    if findings.span_tools.tool_for(node):
        return False
    if _NO_SUCH_SKILL.search(findings.error_text(call)):
        return True
    # Alternates are never in `candidates`. A version, or one of these errors, shows that a skill exists.
    if call.fallback == "alternate" or call.version or call.error_class in ("system", "permission"):
        return False
    if call.candidates.startswith('["'):
        candidates = payloads.parse(call.candidates)
        return call.skill not in candidates and node.span.name not in candidates
    return bool(settings.registry) and call.error_class == "unknown"


def _check_confirmations(findings: FindingCollector, tree: TraceTree, risky: list[tuple[Node, Call]]) -> None:
    """Flag unconfirmed high-risk calls, but only if some call in the trace reports on confirmation."""
    if all(call.confirmed is None for _, call in tree.calls):
        return
    # A confirmation covers the call's nested calls, so only the outermost unconfirmed call is flagged.
    confirmed_or_risky = {node for node, call in tree.calls if call.confirmed} | {node for node, _ in risky}
    descendants: set[Node] = set()
    for node in tree.top_down:
        if node.enclosing_call in confirmed_or_risky or node.enclosing_call in descendants:
            descendants.add(node)
    for node, call in risky:
        was_stopped = call.status == "paused" or call.error_class == "permission"
        if not (was_stopped or node in descendants or (call.fallback and call.confirmed is None)):
            findings.flag(call, "unconfirmed_high_risk")
