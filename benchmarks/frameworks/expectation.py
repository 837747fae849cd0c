"""What really happened in a run, from the logs of the model and the tools. No span is read here."""

from typing import Any

from benchmarks.frameworks import scenario
from benchmarks.frameworks.model import Answer

# List prices in dollars per million tokens: input, cache read, five-minute cache write, and output.
# They are written out so that SkillOps's price table is not checked against itself.
PRICES = {"gpt-4o-mini": (0.15, 0.075, 0.0, 0.60), "claude-haiku-4-5": (1.0, 0.10, 1.25, 5.0)}
TOKEN_COUNTS = ("input_tokens", "cached_input_tokens", "cache_write_tokens", "output_tokens")


def expectation(answers: list[Answer], executions: list[dict[str, Any]]) -> dict[str, Any]:
    """Raises ValueError if the run did not play the whole scenario."""
    calls = _calls(answers, executions)
    planned = sum(len(step) for turn in [*scenario.TURNS, scenario.SUB_AGENT_TURN] for step in turn.steps)
    asked = [call.skill for answer in answers for call in answer.calls.values()]
    if len(asked) != planned or sum(call["rejected"] for call in calls) != 2:
        raise ValueError(f"the run left the scenario: the model asked for {asked}, and {executions} ran")
    return {
        "agent": scenario.AGENT,
        "user_id": scenario.USER_ID,
        "session_id": scenario.SESSION_ID,
        "version": scenario.VERSION,
        "turns": [_turn([a for a in answers if a.request == turn.request]) for turn in scenario.TURNS],
        "calls": calls,
        "hand_offs": [name for name in asked if name in scenario.HAND_OFFS],
        "usage": {
            "model": answers[0].model,
            "llm_calls": len(answers),
            "streamed_calls": sum(answer.streamed for answer in answers),
            **{name: sum(getattr(answer.usage, name) for answer in answers) for name in TOKEN_COUNTS},
            "cost_usd": round(sum(map(_cost, answers)), 10),
        },
        "response_ids": [answer.id for answer in answers],
    }


def _turn(answers: list[Answer]) -> dict[str, Any]:
    """The reply is None where the framework ended the run with an exception."""
    return {"request": answers[0].request, "prompt": answers[0].prompt, "reply": answers[-1].text}


def _calls(answers: list[Answer], executions: list[dict[str, Any]]) -> list[dict[str, Any]]:
    unmatched = list(executions)
    calls = []
    for answer in answers:
        for call_id, call in answer.calls.items():
            if call.skill in scenario.HAND_OFFS:
                continue
            name = scenario.plain_name(call.skill)
            run = next(
                (run for run in unmatched if (run["skill"], run["params"]) == (name, call.params)), None
            )
            if run:
                unmatched.remove(run)
            elif name in (scenario.SUB_AGENT, *scenario.DELEGATIONS):
                # The framework runs a sub-agent itself, so the evidence is the sub-agent's reply.
                run = {"error": None} if any(other.by_sub_agent and other.text for other in answers) else None
            calls.append(
                {
                    "call_id": call_id,
                    "agent": scenario.SUB_AGENT if answer.by_sub_agent else scenario.AGENT,
                    "skill": call.skill,
                    "params": call.params,
                    "status": "success" if run and not run["error"] else "failed",
                    "rejected": run is None,
                    "error": run and run["error"],
                    "request": answer.request,
                    "prompt": answer.prompt,
                }
            )
    if unmatched:
        raise ValueError(f"tools ran that the model did not ask for: {unmatched}")
    return calls


def _cost(answer: Answer) -> float:
    usage = answer.usage
    fresh = usage.input_tokens - usage.cached_input_tokens - usage.cache_write_tokens
    counts = fresh, usage.cached_input_tokens, usage.cache_write_tokens, usage.output_tokens
    return sum(count * price for count, price in zip(counts, PRICES[answer.model], strict=True)) / 1e6
