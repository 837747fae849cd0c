"""Decoding OTLP exports of traces and logs, in protobuf or JSON, and converting them to spans."""
