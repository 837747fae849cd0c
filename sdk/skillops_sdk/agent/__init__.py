"""Answering a request with a runtime's skills: by a router or a fixed flow, and within gates."""

from skillops_sdk.agent.agent import Agent
from skillops_sdk.agent.flows import Flow, branch, loop, parallel, sequence, step
from skillops_sdk.agent.gates import Gate, Limits, Reply
from skillops_sdk.agent.offline_router import OfflineRouter
from skillops_sdk.agent.openai_router import OpenAIRouter
from skillops_sdk.agent.routing import Choice, Router, RouterError, Situation
from skillops_sdk.agent.session import Pending, Session, Step
from skillops_sdk.agent.task import Task
from skillops_sdk.agent.workspace import Workspace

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
