from ingest.receive.formats.builder import SpanBuilder


def read(builder: SpanBuilder) -> None:
    pass
