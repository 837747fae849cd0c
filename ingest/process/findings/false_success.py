"""False success: a call failed and was not rescued, but the agent's reply says that it worked."""

from itertools import takewhile
from typing import NamedTuple

from ingest.common.payloads import MAX_QUOTE_LENGTH
from ingest.process.findings import vocabulary
from ingest.process.findings.collector import FindingCollector
from ingest.process.findings.vocabulary import ACTIONS, FIND, concepts
from ingest.process.trace.decisions import final_reply
from ingest.process.trace.tree import TraceTree
from skillops.core.escaped_json import readable
from skillops.telemetry.rows import Call

MAX_REPLY_LENGTH = 4000
MAX_SKILLS = 50  # how many failed skills, and how many successful ones, are compared with the reply
_WRITE_ACTIONS = {"send", "create", "update", "delete", "cancel", "save"}


class Claim(NamedTuple):
    """A part of the reply that says something was done."""

    sentence: str
    concepts_used: frozenset[str]  # the actions and things that it mentions; see `vocabulary.concepts`
    is_general: bool  # the claim does not name the action, as in "all set"


def check(findings: FindingCollector, tree: TraceTree) -> None:
    # Only top-level calls count: the caller of a nested call handles its failure, or fails too.
    calls = [call for node, call in tree.calls if node.enclosing_call is None]
    failures = _unrescued_failures(calls)
    if not failures or not (original_reply := readable(final_reply(tree))):
        return
    # Blank out masks and what they hide: an address such as failed@example.com would read as words.
    reply = findings.blanked_text(original_reply, MAX_REPLY_LENGTH).replace("’", "'")
    if len(failures) == 1 and vocabulary.ADMISSION.search(_without_asides(reply)):
        return
    claims, admissions = _claims_and_admissions(reply)
    successes = [concepts(skill) for skill in {call.skill: 0 for call in calls if call.status == "success"}]
    failures = failures[:MAX_SKILLS]
    concepts_by_skill = {call.skill: concepts(call.skill) for call in failures}
    for call in failures:
        skill_concepts = concepts_by_skill[call.skill]
        other_concepts = frozenset().union(*concepts_by_skill.values()) - skill_concepts
        # Skip a failure that the reply admits, by name or without naming another failed skill.
        if any(admission & skill_concepts or not admission & other_concepts for admission in admissions):
            continue
        claim = next((c for c in claims if _is_about(c, skill_concepts, successes[-MAX_SKILLS:])), None)
        if claim is None:
            continue
        error = findings.blanked_text(call.error_message, MAX_QUOTE_LENGTH)
        if not (vocabulary.ALREADY.search(error) and vocabulary.ALREADY.search(claim.sentence)):
            sentence = _original_sentence(findings, original_reply, claim.sentence)
            findings.flag(call, "false_success", claim=sentence[:MAX_QUOTE_LENGTH])


def _unrescued_failures(calls: list[Call]) -> list[Call]:
    """Return each skill's last call if it failed with no rescue. Any later success rescues a look-up."""
    rescued_ids = {call.span_id for call in calls if call.outcome in ("retry", "alternate")}
    later_skills: set[str] = set()
    failures, later_success = [], False
    for call in reversed(calls):
        if call.status == "failed" and call.skill not in later_skills:
            is_rescued = call.span_id in rescued_ids or call.fallback_of in rescued_ids
            if not (is_rescued or (later_success and _only_reads(concepts(call.skill)))):
                failures.append(call)
        later_success = later_success or call.status == "success"
        later_skills.add(call.skill)
    return failures


def _only_reads(skill_concepts: frozenset[str]) -> bool:
    return FIND in skill_concepts and not skill_concepts & _WRITE_ACTIONS


def _without_asides(text: str) -> str:
    return vocabulary.ASIDE.sub("", text.lower().replace("*", "")).strip()


def _original_sentence(findings: FindingCollector, original_reply: str, sentence: str) -> str:
    """Find the sentence, which has its masks blanked out, as it stands in the stored reply."""
    reply = original_reply[:MAX_REPLY_LENGTH].replace("’", "'")
    sentences = [text.strip() for text in vocabulary.SENTENCES.split(reply)]
    if sentence in sentences:
        return sentence
    matching = (text for text in sentences if findings.blanked_text(text, MAX_REPLY_LENGTH) == sentence)
    return next(matching, sentence)


def _claims_and_admissions(reply: str) -> tuple[list[Claim], list[frozenset[str]]]:
    claims, admissions = [], []
    for sentence in vocabulary.SENTENCES.split(reply):
        for clause in vocabulary.CLAUSES.split(_without_asides(sentence)):
            if vocabulary.ADMISSION.search(clause):
                admissions.append(concepts(clause))
            elif not clause.endswith(("?", "？")):
                # A denial or condition only covers what follows: "it is cancelled and you won't be charged".
                parts = list(takewhile(_is_asserted, vocabulary.PARTS.split(clause)))
                if not any(map(vocabulary.CLAIM.search, parts)):
                    continue
                claims += [
                    Claim(sentence.strip(), concepts(part), bool(vocabulary.GENERAL_CLAIM.search(part)))
                    for part in parts
                    if " will " not in part or vocabulary.CLAIM.search(part)
                ]
    return claims, admissions


def _is_asserted(part: str) -> bool:
    return not vocabulary.UNASSERTED.search(part)


def _is_about(claim: Claim, failed: frozenset[str], succeeded: list[frozenset[str]]) -> bool:
    """Whether the claim is about the failed skill, and not about one that succeeded.

    `failed` and each item of `succeeded` are the `concepts` of a skill's name.
    """
    claimed_actions = claim.concepts_used & ACTIONS
    only_reads = _only_reads(failed)
    actions = frozenset([FIND]) if only_reads else failed & ACTIONS - {FIND}
    if only_reads and succeeded:
        return False
    successful_writes = [skill for skill in succeeded if not _only_reads(skill)]
    # If two skills share a verb, the claim is about the skill whose other words it uses.
    for skill in successful_writes:
        if claimed_actions & skill:
            names_failure = claimed_actions & actions & skill and claim.concepts_used & (failed - skill)
            return bool(names_failure) and not claim.concepts_used & (skill - failed)
    if claimed_actions & actions:
        return not (FIND in claimed_actions and not only_reads and len(successful_writes) < len(succeeded))
    if FIND in claimed_actions:
        return False
    if not actions:
        # With no known verb in the name, go by its other words, or by there being no other success to claim.
        return not successful_writes and bool(
            claim.concepts_used & failed or claim.is_general or (claimed_actions and not succeeded)
        )
    return claim.is_general and not claimed_actions and not successful_writes
