"""Environments on OpenEnv's own server, each under its name. It runs in OpenEnv's venv, on a given socket."""

import socket
import sys
import time

import uvicorn
from fastapi import FastAPI
from fastmcp import FastMCP
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app
from openenv.core.env_server.mcp_environment import MCPEnvironment
from openenv.core.env_server.mcp_types import CallToolAction, CallToolObservation


class Word(Action):
    word: str


class Move(Action):
    """Moves along the line."""

    by: int


class Hint(Observation):
    hint: str


class Position(Observation):
    at: int
    goal: int


class Guess(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True
    state = State()

    def reset(self, seed=None):
        self.secret = str(seed)
        return Hint(hint="Guess my number.", metadata={"secret": self.secret})

    def step(self, action):
        if action.word == "crash":
            raise OSError("The disk is gone")
        time.sleep(4 * (action.word == "hang"))
        right = action.word == self.secret
        return Hint(hint="No.", reward=1 if right else -0.25, done=right)


class Walk(Environment):
    state = State()

    def reset(self, goal=3):
        self.at, self.goal = 0, goal
        return Position(at=0, goal=goal)

    def step(self, action):
        self.at += action.by
        return Position(at=self.at, goal=self.goal, reward=self.at == self.goal, done=self.at == self.goal)


class Till(MCPEnvironment):
    state = State()

    def __init__(self):
        super().__init__(server := FastMCP("till"))

        @server.tool
        def pay(amount: int) -> str:
            """Pays a sum."""
            self.paid += amount
            return f"Paid {self.paid}."

    def reset(self, **_):
        self.paid = 0
        return Observation(metadata={"status": "ready"})

    async def step_async(self, action):
        observation = await super().step_async(action)
        observation.reward = float(self.paid == 5)
        return observation

    def _step_impl(self, action, **_):
        raise NotImplementedError


app = FastAPI()
app.mount("/guess", create_fastapi_app(Guess, Word, Hint, max_concurrent_envs=16))
app.mount("/walk", create_fastapi_app(Walk, Move, Position))
app.mount("/till", create_fastapi_app(Till, CallToolAction, CallToolObservation))
uvicorn.Server(uvicorn.Config(app, log_level="error")).run([socket.socket(fileno=int(sys.argv[1]))])
