"""A shop's support agent in the terminal. It needs no API key; see README.md beside this file."""

import argparse
import hashlib
import os
import re
import sys
from pathlib import Path

from skillops_sdk import Caller
from skillops_sdk.agent import Agent, OpenAIRouter, Reply, Session
from skillops_sdk.runtime import Runtime

YES = re.compile(r"(yes|y|confirm|是|是的|好|好的|确认)[.!。！]?", re.IGNORECASE)
UNHAPPY = re.compile(r"useless|human|complain|人工|投诉|没用", re.IGNORECASE)


def answer(agent: Agent, sessions: Path, user: str, text: str) -> Reply:
    # A real application takes the caller from its own sign-in.
    caller = Caller(user, f"chat-{user}", permission="" if user == "guest" else "member", channel="terminal")
    path = sessions / f"{hashlib.sha256(user.encode()).hexdigest()[:16]}.json"
    session = Session.from_json(path.read_bytes(), caller) if path.exists() else Session(caller)
    if YES.fullmatch(text):
        # In a terminal, "yes" answers the latest question. A button would carry its own question's id.
        reply = agent.confirm(session, session.pending.question if session.pending else "", said=text)
    else:
        reply = agent.run(text, session, hand_off="the user is unhappy" if UNHAPPY.search(text) else "")
    path.write_text(session.to_json(), encoding="utf-8")
    return reply


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--skills", default=str(Path(__file__).parent / "skills"), help="a folder or a git URL"
    )
    parser.add_argument("--language", choices=["en", "zh"], default="en", help="of the agent's own sentences")
    parser.add_argument("--model", help="route with this model, at OPENAI_BASE_URL with OPENAI_API_KEY")
    options = parser.parse_args()
    router = None
    if options.model:
        if not (base_url := os.environ.get("OPENAI_BASE_URL")):
            parser.error("--model needs OPENAI_BASE_URL")
        router = OpenAIRouter(options.model, base_url=base_url, api_key=os.environ.get("OPENAI_API_KEY", ""))
    agent = Agent(Runtime(options.skills, language=options.language), router)
    shop_dir = Path(os.environ.setdefault("SHOP_DIR", str(agent.runtime.library.state_dir / "shop")))
    (sessions := shop_dir / "sessions").mkdir(parents=True, exist_ok=True)

    print(
        'Ask "where is my parcel A1001?" or "订单 A1002 退款". Start with "@bob " to be bob.', file=sys.stderr
    )
    for line in filter(None, map(str.strip, sys.stdin)):
        user, text = match.groups() if (match := re.fullmatch(r"@(\S+)\s+(.+)", line)) else ("u42", line)
        reply = answer(agent, sessions, user, text)
        trace = f"  [trace {reply.trace_id}]" if os.environ.get("SKILLOPS_URL") else ""
        print(reply.text + trace, flush=True)


if __name__ == "__main__":
    main()
