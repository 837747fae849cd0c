"""The API for the lineage graph: of a period, of one trace, and around one skill or edge."""

from collections.abc import Collection
from operator import attrgetter
from typing import Any

from rest_framework import serializers
from rest_framework.fields import CharField, FloatField, IntegerField
from rest_framework.response import Response

from dashboards.common.api_views import FeatureView, Rows, endpoint, list_endpoint
from dashboards.common.lineage_graph import EdgeKind, skills_of
from dashboards.common.parameters import Repeated, ScopeQuery, Text
from skillops.api.fields import InstantField, NullIfEmptyField
from skillops.telemetry.queries import lineage, traces
from skillops.telemetry.queries.lineage import Edge, Graph
from skillops.telemetry.queries.metrics import Stats
from skillops.telemetry.scope import SKILL_FILTERS


class LineageScopeQuery(ScopeQuery):
    """The graph always covers all skills, so `skill` is not one of its filters."""

    dimensions = SKILL_FILTERS


class SubgraphQuery(serializers.Serializer):
    kind = Repeated(EdgeKind(), "Default: every kind of edge.")
    skill = Text("Only this skill's edges, and the skills that they join.")


class LineageQuery(LineageScopeQuery, SubgraphQuery):
    """A period and its filters, and the part of the graph to return."""


class LineageNodeSerializer(serializers.Serializer):
    id = CharField(help_text="The skill's name, which an edge's `source` and `target` refer to.")
    skill = CharField()
    calls = IntegerField()
    failed = IntegerField()
    started_here = IntegerField(help_text="Failures that did not come from a nested call.")
    passed_up = IntegerField(help_text="Failures that came from a nested call.")
    success_rate = FloatField(allow_null=True)
    success_rate_excluding_business = FloatField(allow_null=True)
    health = CharField(help_text="healthy, degraded, failing or unknown.")


class LineageEdgeSerializer(serializers.Serializer):
    source = CharField()  # type: ignore[assignment]
    target = CharField()
    kind = CharField(help_text="calls, then or fallback.")
    count = IntegerField(help_text="Calls of the target.")
    failed = IntegerField()
    reached_caller = IntegerField(help_text="Failures of the target that made the source fail too.")


class LineageSerializer(serializers.Serializer):
    nodes = LineageNodeSerializer(many=True)
    edges = LineageEdgeSerializer(many=True)


class SkillDistanceSerializer(serializers.Serializer):
    skill = CharField()
    distance = IntegerField(help_text="In `calls` edges; 1 is direct.")


class NestedFailureOriginSerializer(serializers.Serializer):
    skill = CharField()
    count = IntegerField()


class CallerFailuresSerializer(serializers.Serializer):
    skill = CharField()
    directly = IntegerField(help_text="This caller's failures that came from calling the skill directly.")
    started = IntegerField(help_text="This caller's failures that started in the skill, at any depth.")


class NeighbourhoodSerializer(LineageNodeSerializer):
    upstream = LineageEdgeSerializer(many=True, help_text="The edges into the skill.")
    downstream = LineageEdgeSerializer(many=True, help_text="The edges out of the skill.")
    callers = SkillDistanceSerializer(many=True)
    callees = SkillDistanceSerializer(many=True)
    origins = NestedFailureOriginSerializer(many=True, help_text="Nested skills that made this skill fail.")
    reaches = CallerFailuresSerializer(many=True, help_text="The callers that this skill made fail.")


class EdgeQuery(LineageScopeQuery):
    source = CharField(trim_whitespace=False)  # type: ignore[assignment]
    target = CharField(trim_whitespace=False)
    kind = serializers.ChoiceField(lineage.KINDS)


class EdgeExampleSerializer(serializers.Serializer):
    trace_id = CharField()
    span_id = CharField()
    start_time = InstantField(source="start_us")
    status = CharField()
    duration_ms = FloatField(allow_null=True)
    context = NullIfEmptyField(help_text="Its first 200 characters.")  # type: ignore[assignment]


# Serializers are too slow for tens of thousands of edges, so they only describe these dicts to OpenAPI.
def _node_json(skill: str, stats: Stats) -> dict[str, Any]:
    fields = ("calls", "failed", "passed_up", "success_rate", "success_rate_excluding_business")
    return {
        "id": skill,
        "skill": skill,
        **{name: getattr(stats, name) for name in fields},
        "started_here": stats.failed - stats.passed_up,
        "health": lineage.health(stats),
    }


def _edges_json(edges: Collection[Edge]) -> list[dict[str, Any]]:
    fields = ("source", "target", "kind", "count", "failed", "reached_caller")  # in `Edge`'s field order
    return [dict(zip(fields, edge, strict=True)) for edge in edges]


def _distances_json(distances: dict[str, int]) -> list[dict[str, Any]]:
    return [{"skill": skill, "distance": distance} for skill, distance in distances.items()]


def _graph_response(graph: Graph, query: dict[str, Any]) -> Response:
    kinds = query["kind"] or lineage.KINDS
    nodes, edges = graph.nodes, [edge for edge in graph.edges if edge.kind in kinds]
    if skill := query["skill"]:
        edges = [edge for edge in edges if skill in (edge.source, edge.target)]
        linked_skills = {skill, *skills_of(edges)}
        nodes = {name: stats for name, stats in nodes.items() if name in linked_skills}
    return Response({"nodes": [_node_json(*node) for node in nodes.items()], "edges": _edges_json(edges)})


class Lineage(FeatureView):
    @endpoint(LineageSerializer, query=LineageQuery)
    def get(self) -> object:
        """Every skill and edge of the period, the busiest first."""
        return _graph_response(lineage.graph(self.scope), self.query)


class TraceLineage(FeatureView):
    @endpoint(LineageSerializer, query=SubgraphQuery)
    def get(self, trace_id: str) -> object:
        """The graph of one trace."""
        return _graph_response(lineage.trace_graph(traces.load(self.project.id, trace_id).calls), self.query)


class SkillLineage(FeatureView):
    @endpoint(NeighbourhoodSerializer, query=LineageScopeQuery)
    def get(self, name: str) -> object:
        """A skill's callers and callees, where its failures start, and which callers they reach."""
        neighbourhood = lineage.graph(self.scope).neighbourhood(name)
        return Response(
            {
                **_node_json(name, neighbourhood.stats),
                "upstream": _edges_json(neighbourhood.upstream),
                "downstream": _edges_json(neighbourhood.downstream),
                "callers": _distances_json(neighbourhood.callers),
                "callees": _distances_json(neighbourhood.callees),
                "origins": [{"skill": skill, "count": count} for skill, count in neighbourhood.origins],
                "reaches": [reach._asdict() for reach in neighbourhood.reaches],
            }
        )


class EdgeExamples(FeatureView):
    @list_endpoint(EdgeExampleSerializer, query=EdgeQuery, key=attrgetter("trace_id", "span_id"))
    def get(self) -> Rows:
        """An edge's five latest failed calls and five latest other calls, at most one per trace."""
        edge = {name: self.query[name] for name in ("source", "target", "kind")}
        return lineage.examples(self.scope, **edge)
