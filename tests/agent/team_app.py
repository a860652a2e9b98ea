from langchain_core.tools import tool as langchain_tool
from pydantic import BaseModel

from keryx import Agent, App
from tests.support.app import TOOLS


class Finding(BaseModel):
    count: int


@langchain_tool
def shout(text: str) -> str:
    """Say it louder."""
    return text.upper()


def whisper(text: str) -> str:
    """Say it softly."""
    return text.lower()


worker = Agent(
    "worker",
    role="Clerk",
    goal="Runs errands.",
    model="small",
    tools=[*TOOLS, shout, whisper],
    delegates=["boss"],
    max_plans=1,
)
counter = Agent("counter", tools=TOOLS, output=Finding)
app = App(agents=[Agent("boss", delegates=[worker, counter], max_active=1)])
