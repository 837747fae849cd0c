"""Decoding OTLP trace exports, in protobuf or JSON, and converting them to spans."""
