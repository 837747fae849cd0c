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
MAX_SKILLS = 50
_WRITES = {"send", "create", "update", "delete", "cancel", "save"}


class Claim(NamedTuple):
    """A part of the reply that says something was done."""

    sentence: str
    concepts_used: frozenset[str]
    is_general: bool  # it does not name the action, as in "all set"


def check(findings: FindingCollector, tree: TraceTree) -> None:
    # A nested failure is its caller's to handle or to pass up.
    calls = [call for node, call in tree.calls if node.enclosing_call is None]
    failures = _unrescued_failures(calls)
    if not failures or not (original_reply := readable(final_reply(tree))):
        return
    # Blank out masks and what they hide: an address such as failed@example.com would read as words.
    reply = findings.blanked_text(original_reply, MAX_REPLY_LENGTH).replace("’", "'")
    if len(failures) == 1 and vocabulary.ADMISSION.search(_without_asides(reply)):
        return
    claims, admissions = _claims_and_admissions(reply)
    succeeded = [concepts(skill) for skill in {call.skill: 0 for call in calls if call.status == "success"}]
    failures = failures[:MAX_SKILLS]
    concepts_by_skill = {call.skill: concepts(call.skill) for call in failures}
    for call in failures:
        own = concepts_by_skill[call.skill]
        others = frozenset().union(*concepts_by_skill.values()) - own
        if any(admitted & own or not admitted & others for admitted in admissions):
            continue
        claim = next((each for each in claims if _is_about(each, own, succeeded[-MAX_SKILLS:])), None)
        if claim is None:
            continue
        error = findings.blanked_text(call.error_message, MAX_QUOTE_LENGTH)
        if not (vocabulary.ALREADY.search(error) and vocabulary.ALREADY.search(claim.sentence)):
            sentence = _original_sentence(findings, original_reply, claim.sentence)
            findings.flag(call, "false_success", claim=sentence[:MAX_QUOTE_LENGTH])


def _unrescued_failures(calls: list[Call]) -> list[Call]:
    """Return each skill's last failure, unless a fallback or, for a look-up, any later call succeeded."""
    rescued = {call.span_id for call in calls if call.outcome in ("retry", "alternate")}
    seen: set[str] = set()
    failures, later_success = [], False
    for call in reversed(calls):
        if call.status == "failed" and call.skill not in seen:
            is_rescued = call.span_id in rescued or call.fallback_of in rescued
            if not (is_rescued or (later_success and _only_reads(concepts(call.skill)))):
                failures.append(call)
        later_success = later_success or call.status == "success"
        seen.add(call.skill)
    return failures


def _only_reads(skill_concepts: frozenset[str]) -> bool:
    return FIND in skill_concepts and not skill_concepts & _WRITES


def _without_asides(text: str) -> str:
    return vocabulary.ASIDE.sub("", text.lower().replace("*", "")).strip()


def _original_sentence(findings: FindingCollector, original_reply: str, sentence: str) -> str:
    """Find the sentence, which has its masks blanked out, as it stands in the stored reply."""
    reply = original_reply[:MAX_REPLY_LENGTH].replace("’", "'")
    sentences = [each.strip() for each in vocabulary.SENTENCES.split(reply)]
    if sentence in sentences:
        return sentence
    matching = (each for each in sentences if findings.blanked_text(each, MAX_REPLY_LENGTH) == sentence)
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
                    Claim(sentence.strip(), concepts(part), bool(vocabulary.GENERAL.search(part)))
                    for part in parts
                    if " will " not in part or vocabulary.CLAIM.search(part)
                ]
    return claims, admissions


def _is_asserted(part: str) -> bool:
    return not vocabulary.UNASSERTED.search(part)


def _is_about(claim: Claim, failed: frozenset[str], succeeded: list[frozenset[str]]) -> bool:
    """Whether the claim is about the failed skill, and not about one that succeeded.

    Each skill is given as the `concepts` of its name.
    """
    claimed_actions = claim.concepts_used & ACTIONS
    only_reads = _only_reads(failed)
    actions = frozenset([FIND]) if only_reads else failed & ACTIONS - {FIND}
    if only_reads and succeeded:
        return False
    successful_writes = [skill for skill in succeeded if not _only_reads(skill)]
    # Of two skills with one verb, the claim is about the one whose other words it uses.
    for skill in successful_writes:
        if claimed_actions & skill:
            names_failed = claimed_actions & actions & skill and claim.concepts_used & (failed - skill)
            return bool(names_failed) and not claim.concepts_used & (skill - failed)
    if claimed_actions & actions:
        return not (FIND in claimed_actions and not only_reads and len(successful_writes) < len(succeeded))
    if FIND in claimed_actions:
        return False
    if not actions:
        # The name has no known verb, so its other words decide, or the lack of any other success.
        return not successful_writes and bool(
            claim.concepts_used & failed or claim.is_general or (claimed_actions and not succeeded)
        )
    return claim.is_general and not claimed_actions and not successful_writes
