"""How the API shows a `registry.diff.Diff`."""

from rest_framework import serializers


class PieceSerializer(serializers.Serializer):
    kind = serializers.CharField(help_text="`same`, `removed` or `added`.")
    text = serializers.CharField()


class FieldChangeSerializer(serializers.Serializer):
    field = serializers.CharField()
    label = serializers.CharField()  # type: ignore[assignment]
    before = serializers.JSONField(allow_null=True)
    after = serializers.JSONField(allow_null=True)
    pieces = PieceSerializer(many=True, help_text="Word by word, for the description and the instructions.")
    caution = serializers.CharField(help_text="Empty, or why this deserves a second look.")


class SchemaChangeSerializer(serializers.Serializer):
    side = serializers.CharField(help_text="`parameters` or `result_schema`.")
    path = serializers.CharField(help_text="Such as `items[].sku`. Empty for the schema as a whole.")
    kind = serializers.CharField(help_text="`added`, `removed` or `changed`.")
    keyword = serializers.CharField(help_text="The JSON Schema keyword that changed, if one did.")
    before = serializers.JSONField(allow_null=True)
    after = serializers.JSONField(allow_null=True)
    breaking = serializers.BooleanField()
    reason = serializers.CharField()


class DiffSerializer(serializers.Serializer):
    changed = serializers.BooleanField()
    fields = FieldChangeSerializer(many=True)  # type: ignore[assignment]
    parameters = SchemaChangeSerializer(many=True)
    result_schema = SchemaChangeSerializer(many=True)
    breaking = SchemaChangeSerializer(many=True, help_text="Those of the two lists that can break a caller.")
    cautions = serializers.ListField(child=serializers.CharField())
