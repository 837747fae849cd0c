"""False success: a call failed, nothing made up for it, and the agent's reply says that it worked."""

from itertools import takewhile
from typing import NamedTuple

from ingest.process.findings import vocabulary
from ingest.process.findings.collector import FindingCollector
from ingest.process.findings.vocabulary import ACTIONS, FIND, concepts
from ingest.process.trace.decisions import final_reply
from ingest.process.trace.tree import TraceTree
from skillops.core.escaped_json import readable
from skillops.telemetry.rows import Call

READ_LENGTH = 4000
QUOTED = 200
MAX_SKILLS = 50


class Claim(NamedTuple):
    sentence: str
    about: frozenset[str]
    general: bool


def check(sheet: FindingCollector, outline: TraceTree) -> None:
    # A nested failure is its caller's to handle or to pass up.
    calls = [call for node, call in outline.calls if node.inside is None]
    failures = _unmended(calls)
    if not failures or not (said := readable(final_reply(outline))):
        return
    # The digests of masks would read as words, and so would what they stand for: failed@example.com.
    reply = sheet.words(said, READ_LENGTH).replace("’", "'")
    if len(failures) == 1 and vocabulary.ADMISSION.search(_without_asides(reply)):
        return
    claims, admissions = _read(reply)
    worked = [concepts(skill) for skill in {call.skill: 0 for call in calls if call.status == "success"}]
    failures = failures[:MAX_SKILLS]
    names = {call.skill: concepts(call.skill) for call in failures}
    for call in failures:
        own = names[call.skill]
        others = frozenset().union(*names.values()) - own
        if any(admitted & own or not admitted & others for admitted in admissions):
            continue
        claim = next((one for one in claims if _covers(one, own, worked[-MAX_SKILLS:])), None)
        if claim and not _passes_on(sheet.words(call.error_message, QUOTED), claim):
            sheet.flag(call, "false_success", claim=_as_said(sheet, said, claim.sentence)[:QUOTED])


def _unmended(calls: list[Call]) -> list[Call]:
    """The last failure of each skill that no later attempt, stand-in or other look-up made up for."""
    rescued = {call.span_id for call in calls if call.outcome in ("retry", "alternate")}
    seen: set[str] = set()
    failures, later_success = [], False
    for call in reversed(calls):
        if call.status == "failed" and call.skill not in seen:
            mended = call.span_id in rescued or call.fallback_of in rescued
            if not (mended or (later_success and _only_reads(concepts(call.skill)))):
                failures.append(call)
        later_success = later_success or call.status == "success"
        seen.add(call.skill)
    return failures


def _only_reads(name: frozenset[str]) -> bool:
    return FIND in name and not name & {"send", "create", "update", "delete", "cancel", "save"}


def _without_asides(text: str) -> str:
    return vocabulary.ASIDE.sub("", text.lower().replace("*", "")).strip()


def _passes_on(error: str, claim: Claim) -> bool:
    return all(map(vocabulary.ALREADY.search, (error, claim.sentence)))


def _as_said(sheet: FindingCollector, said: str, sentence: str) -> str:
    """The sentence as the trace holds it."""
    sentences = [one.strip() for one in vocabulary.SENTENCES.split(said[:READ_LENGTH].replace("’", "'"))]
    if sentence in sentences:
        return sentence
    return next((one for one in sentences if sheet.words(one, READ_LENGTH) == sentence), sentence)


def _read(reply: str) -> tuple[list[Claim], list[frozenset[str]]]:
    claims, admissions = [], []
    for sentence in vocabulary.SENTENCES.split(reply):
        for clause in vocabulary.CLAUSES.split(_without_asides(sentence)):
            if vocabulary.ADMISSION.search(clause):
                admissions.append(concepts(clause))
            elif not clause.endswith(("?", "？")):
                # A denial or a condition reaches forwards only: "it is cancelled and you won't be charged".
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


def _covers(claim: Claim, failed: frozenset[str], worked: list[frozenset[str]]) -> bool:
    """Whether the claim is about the failed skill, and no skill that worked accounts for it."""
    said = claim.about & ACTIONS
    reads = _only_reads(failed)
    actions = frozenset([FIND]) if reads else failed & ACTIONS - {FIND}
    if reads and worked:
        return False
    changes = [name for name in worked if not _only_reads(name)]
    # Of two skills with one verb, the claim is about the one whose other words it uses.
    for name in changes:
        if said & name:
            return bool(said & actions & name and claim.about & (failed - name)) and not (
                claim.about & (name - failed)
            )
    if said & actions:
        return not (FIND in said and not reads and len(changes) < len(worked))
    if FIND in said:
        return False
    if not actions:
        # The name has no known verb, so its other words decide, or the lack of any other success.
        return not changes and bool(claim.about & failed or claim.general or (said and not worked))
    return claim.general and not said and not changes
