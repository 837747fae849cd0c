"""Settings for request limits, Django REST framework and the OpenAPI schema."""

from skillops.settings.variables import MIB, Section

_intake = Section("Intake")
MAX_REQUEST_BYTES = _intake.positive_int(
    "SKILLOPS_MAX_REQUEST_BYTES", 64 * MIB, "A request that is larger after decompression gets 413."
)
MAX_REQUEST_SPANS = _intake.positive_int(
    "SKILLOPS_MAX_REQUEST_SPANS", 250_000, "A request with more events or spans gets 413."
)
MAX_REQUEST_VALUES = _intake.positive_int(
    "SKILLOPS_MAX_REQUEST_VALUES",
    4_000_000,
    "A request with more JSON values or protobuf fields gets 413. Each takes at least 100 bytes of memory.",
)
MAX_FIELD_BYTES = _intake.positive_int(
    "SKILLOPS_MAX_FIELD_BYTES", MIB, "A longer text is cut, and marked as cut."
)
MAX_NESTING = _intake.positive_int(
    "SKILLOPS_MAX_NESTING", 200, "A span with a value nested deeper is rejected."
)

FILE_UPLOAD_HANDLERS = [
    "skillops.api.parsing.UploadLimit",
    "django.core.files.uploadhandler.MemoryFileUploadHandler",
    "django.core.files.uploadhandler.TemporaryFileUploadHandler",
]

CACHES = {
    "default": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"},
    # Holds the order of ranked lists. It is in the database because any web process may serve the next page.
    "paging": {
        "BACKEND": "django.core.cache.backends.db.DatabaseCache",
        "LOCATION": "paging_cache",
        "TIMEOUT": 3600,
        "OPTIONS": {"MAX_ENTRIES": 1000},
    },
}

REST_FRAMEWORK = {
    # A view refuses everyone unless it extends ProjectView, which authenticates tokens.
    "DEFAULT_AUTHENTICATION_CLASSES": [],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_RENDERER_CLASSES": ["skillops.api.rendering.JSONRenderer"],
    "DEFAULT_PARSER_CLASSES": ["skillops.api.parsing.JSONParser", "rest_framework.parsers.MultiPartParser"],
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "skillops.api.rendering.AlwaysJSON",
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "skillops.api.rendering.handle_error",
    "COERCE_DECIMAL_TO_STRING": False,
    "URL_FORMAT_OVERRIDE": None,
}
SPECTACULAR_SETTINGS = {
    "TITLE": "SkillOps",
    "DESCRIPTION": "Send `Authorization: Bearer TOKEN`. The token names the project.",
    "VERSION": "1",
    "SCHEMA_PATH_PREFIX": "/api/v1",
    "COMPONENT_SPLIT_REQUEST": True,
    "ENUM_NAME_OVERRIDES": {"RatingEnum": ["low", "medium", "high"]},  # a skill's risk levels
    "SWAGGER_UI_DIST": "SIDECAR",  # from the package drf_spectacular_sidecar, and not from a CDN
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
    "SWAGGER_UI_SETTINGS": {"deepLinking": True, "validatorUrl": None},
    "SERVE_INCLUDE_SCHEMA": False,
}
