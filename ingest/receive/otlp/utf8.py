"""Repairing a protobuf export whose strings are not all UTF-8.

A sender that cuts a long value at a byte limit can split a Chinese character. Protobuf then refuses the
whole request, and the exporter does not send it again.
"""

from functools import cache

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.message import Message
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2
from opentelemetry.proto.common.v1 import common_pb2
from opentelemetry.proto.resource.v1 import resource_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

_EXPORT = trace_service_pb2.ExportTraceServiceRequest.DESCRIPTOR


def repair(body: bytes) -> bytes:
    """The same export with U+FFFD in place of bad bytes. Raises DecodeError for any other fault."""
    export = _export_with_byte_strings().FromString(body)
    _repair(export, _EXPORT)
    return export.SerializeToString()


def _repair(message: Message, declared: Descriptor) -> None:
    for present, value in message.ListFields():
        field = declared.fields_by_number[present.number]
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                _repair(inner, field.message_type)
        elif field.type == FieldDescriptor.TYPE_STRING:
            if isinstance(value, bytes):
                setattr(message, field.name, _valid(value))
            else:
                value[:] = [_valid(item) for item in value]


def _valid(text: bytes) -> bytes:
    return text.decode(errors="replace").encode()


@cache
def _export_with_byte_strings() -> type[Message]:
    """OTLP's messages with every string declared as bytes, which is the same on the wire but unchecked."""
    pool = descriptor_pool.DescriptorPool()
    for module in (common_pb2, resource_pb2, trace_pb2, trace_service_pb2):
        file = FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        messages = list(file.message_type)
        while messages:
            message = messages.pop()
            messages += message.nested_type
            for field in message.field:
                if field.type == FieldDescriptorProto.TYPE_STRING:
                    field.type = FieldDescriptorProto.TYPE_BYTES
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(_EXPORT.full_name))
