"""Answering a user's request with a runtime's skills, which a router or a fixed flow chooses."""

from skillops_sdk.agent.agent import Agent
from skillops_sdk.agent.flows import Flow, branch, loop, parallel, sequence, step
from skillops_sdk.agent.gates import Gate, Limits, Reply
from skillops_sdk.agent.routing import Choice, OfflineRouter, OpenAIRouter, Router, RouterError, Situation
from skillops_sdk.agent.session import Pending, Session, Step, Workspace
from skillops_sdk.agent.task import Task

__all__ = [
    "Agent",
    "Choice",
    "Flow",
    "Gate",
    "Limits",
    "OfflineRouter",
    "OpenAIRouter",
    "Pending",
    "Reply",
    "Router",
    "RouterError",
    "Session",
    "Situation",
    "Step",
    "Task",
    "Workspace",
    "branch",
    "loop",
    "parallel",
    "sequence",
    "step",
]
