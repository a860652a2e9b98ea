"""The tool node: one call, in a step of its own."""

from keryx.agent.profile import Profile
from keryx.agent.state import Call, State
from keryx.tools import call_tool


async def tool(profile: Profile, call: Call) -> State:
    status, text = await call_tool(
        profile.tools,
        call["tool"],
        call["arguments"],
        call_id=call["id"],
        repeated=call["repeated"],
        problem=call["problem"],
    )
    return {"outputs": [{"call_id": call["id"], "status": status, "text": text}]}
