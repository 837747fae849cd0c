"""Intake, in the web process: decodes events and OTLP into spans, masks them and puts them in the queue."""
