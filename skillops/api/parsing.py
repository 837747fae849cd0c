"""How the JSON body of an ordinary route is read. The routes that take spans read their own."""

from collections.abc import Mapping
from typing import IO, Any

import msgspec
from rest_framework import exceptions, parsers


class JSONParser(parsers.BaseParser):
    """Unlike DRF's own, it refuses a lone surrogate, which can be neither stored nor quoted back."""

    media_type = "application/json"

    def parse(
        self, stream: IO[Any], media_type: str | None = None, parser_context: Mapping[str, Any] | None = None
    ) -> Any:
        try:
            return msgspec.json.decode(stream.read().decode("utf-8-sig"))
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise exceptions.ParseError(f"The body is not valid JSON in UTF-8: {error}") from error
        except RecursionError:
            raise exceptions.ParseError("The body is nested too deep.") from None
