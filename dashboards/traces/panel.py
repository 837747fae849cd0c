"""The derived values that the side panel shows for the selected span."""

from dataclasses import dataclass

import msgspec

from dashboards.common.serializers import SpanSerializer
from dashboards.common.tags import pretty
from dashboards.traces.nodes import SpanNode, SpanNodes
from skillops.api.rendering import encode
from skillops.masking.json_documents import NOTE_ATTRIBUTE
from skillops.telemetry.queries.metrics import known_cost

MAX_ATTEMPTS_SHOWN = 50


@dataclass
class Panel:
    nodes: SpanNodes
    node: SpanNode

    @property
    def offset_ms(self) -> float | None:
        return self.nodes.offset_ms(self.node)

    @property
    def attempts(self) -> list[SpanNode]:
        """The first attempt and its fallbacks. If there are many, only those near this span."""
        first_attempt = self.node.first_attempt or self.node
        if not first_attempt.fallbacks:
            return []
        position = first_attempt.fallbacks.index(self.node) if self.node.first_attempt else 0
        start = max(0, position - MAX_ATTEMPTS_SHOWN // 2)
        return [first_attempt, *first_attempt.fallbacks[start : start + MAX_ATTEMPTS_SHOWN]]

    @property
    def failure_origin(self) -> SpanNode | None:
        """If this call passed up a failure, the nested call in which that failure started."""
        node = self.node
        if not (node.call and node.call.failed_below):
            return None
        passed_up = (child for child in self.nodes.top_down if child.call and child.call.reached_caller)
        failed_child_of = {child.enclosing_call: child for child in passed_up}
        while node in failed_child_of:
            node = failed_child_of[node]
        return node

    @property
    def candidates(self) -> list[tuple[str, bool]]:
        """Each skill that the router considered, and whether it was the one chosen."""
        stored_json = self.node.record.candidates
        chosen_skill = self.node.span.name if self.node.call else self.node.span.next_skill
        is_list = stored_json.startswith("[")
        entries = msgspec.json.decode(stored_json, type=list[msgspec.Raw]) if is_list else []
        texts = [pretty(bytes(entry).decode(), indent=0) for entry in entries]
        if not texts and stored_json not in ("", "[]"):
            texts = [stored_json]
        return [(text, text == chosen_skill) for text in texts]

    @property
    def inside_cost(self) -> float | None:
        """The cost of the model calls that the skill itself made. None if they are all unpriced."""
        call = self.node.call
        return known_cost(call.cost_usd, call.priced, call.unpriced) if call else None

    @property
    def routing_cost(self) -> float | None:
        call = self.node.call
        return known_cost(call.routing_cost_usd, call.routing_priced, call.routing_unpriced) if call else None

    @property
    def uncertain_purposes(self) -> set[str]:
        """Which of the call's costs, "inside" and "routing", include a model call of uncertain cost."""
        entries = msgspec.json.decode((self.node.call and self.node.call.spent) or "[]")
        return {purpose for _model, purpose, _shared_by, _cost, _in, _out, *reason in entries if any(reason)}

    @property
    def attributes(self) -> list[tuple[str, str]]:
        """The span's attributes, without the masking note that intake added."""
        return [pair for pair in _attribute_pairs(self.node.span.attributes) if pair[0] != NOTE_ATTRIBUTE]

    @property
    def resource(self) -> list[tuple[str, str]]:
        return _attribute_pairs(self.node.span.resource)

    @property
    def raw_json(self) -> str:
        """The span as the API returns it, without its null fields."""
        fields = _without_nulls(SpanSerializer(self.node.span).data)
        return msgspec.json.format(encode(fields), indent=2).decode()


def _without_nulls(fields: dict[str, object]) -> dict[str, object]:
    copy = {key: _without_nulls(value) if isinstance(value, dict) else value for key, value in fields.items()}
    return {key: value for key, value in copy.items() if value not in (None, {}, msgspec.Raw(b"null"))}


def _attribute_pairs(stored_json: str) -> list[tuple[str, str]]:
    values = msgspec.json.decode(stored_json or "{}", type=dict[str, msgspec.Raw])
    return [(name, pretty(bytes(value).decode())) for name, value in sorted(values.items())]
