"""Joining the chunks of a streamed response, which some instrumentations record one by one."""

from collections import defaultdict
from typing import Any

from ingest.common.values import as_object

Chunk = dict[str, Any]


def join(value: Any) -> Any:
    """Return the whole response if `value` is a list of chunks, and otherwise `value`."""
    if not (isinstance(value, list) and value and isinstance(value[0], dict)) or "role" in value[0]:
        return value
    chunks = _objects(value)
    type_name = str(chunks[0].get("type"))
    if type_name.startswith("response."):  # OpenAI's Responses API repeats everything at the end
        return next((chunk["response"] for chunk in reversed(chunks) if "response" in chunk), value)
    if type_name == "message_start":
        return _join_anthropic(chunks)
    if any("delta" in _first_choice(chunk, "choices") for chunk in chunks):
        return _join_openai(chunks)
    if len(chunks) > 1 and "candidates" in chunks[0]:
        return _join_gemini(chunks)
    return value


def _join_openai(chunks: list[Chunk]) -> Chunk:
    texts = []
    calls: dict[str, Chunk] = {}  # this and the next are by the call's index
    arguments = defaultdict(list)
    for chunk in chunks:
        delta = as_object(_first_choice(chunk, "choices").get("delta"))
        texts.append(delta.get("content"))
        for piece in _objects(delta.get("tool_calls")):
            index, function = str(piece.get("index")), as_object(piece.get("function"))
            calls.setdefault(index, {"id": piece.get("id"), "name": function.get("name")})
            arguments[index].append(function.get("arguments"))
    tool_calls = [call | {"arguments": _text(arguments[index])} for index, call in calls.items()]
    return _latest(chunks) | {"choices": [{"content": _text(texts), "tool_calls": tool_calls}]}


def _join_anthropic(chunks: list[Chunk]) -> Chunk:
    message, blocks, pieces = as_object(chunks[0].get("message")), {}, defaultdict(list)
    for chunk in chunks:
        index, delta = str(chunk.get("index")), as_object(chunk.get("delta"))
        if block := as_object(chunk.get("content_block")):
            blocks[index] = block
        pieces[index].append(delta.get("text") or delta.get("partial_json"))
    content = [
        block | {"text" if block.get("type") == "text" else "input": _text(pieces[index])}
        for index, block in blocks.items()
    ]
    usage = _latest([as_object(chunk.get("usage")) for chunk in (message, *chunks)])
    return message | {"role": "assistant", "content": content, "usage": usage}


def _join_gemini(chunks: list[Chunk]) -> Chunk:
    contents = [as_object(_first_choice(chunk, "candidates").get("content")) for chunk in chunks]
    parts = [part for content in contents for part in _objects(content.get("parts"))]
    text = _text([part.get("text") for part in parts if not part.get("thought")])
    joined_parts = [{"text": text}, *(part for part in parts if not part.get("text"))]
    return _latest(chunks) | {"candidates": [{"role": "model", "parts": joined_parts}]}


def _latest(chunks: list[Chunk]) -> Chunk:
    """Return each key's last value. Usage comes in the last chunk, or grows with each one."""
    return {key: value for chunk in chunks for key, value in chunk.items() if value is not None}


def _first_choice(chunk: Chunk, key: str) -> Chunk:
    return next((choice for choice in _objects(chunk.get(key)) if not choice.get("index")), {})


def _text(pieces: list[Any]) -> str:
    return "".join(piece for piece in pieces if isinstance(piece, str))


def _objects(value: Any) -> list[Chunk]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
