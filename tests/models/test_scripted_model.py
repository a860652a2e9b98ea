import subprocess
import sys

import openai
import pytest

from keryx.testing import ScriptedModel, call


def complete(model):
    with openai.OpenAI(base_url=model.url, api_key="none", max_retries=0) as client:
        messages = [{"role": "user", "content": "Find it."}]
        return client.chat.completions.create(model="m", messages=messages).choices[0]


def test_the_plain_openai_client_understands_it():
    with ScriptedModel(lambda request: call("find", what=request.objective)) as model:
        choice = complete(model)
    assert choice.finish_reason == "tool_calls"
    assert choice.message.tool_calls[0].function.arguments == '{"what": "Find it."}'


def test_a_spent_list_is_an_error_and_not_a_made_up_reply():
    with ScriptedModel() as model, pytest.raises(openai.BadRequestError, match="no action left"):
        complete(model)


def test_an_exception_in_the_script_fails_the_test():
    with (
        pytest.raises(ZeroDivisionError),
        ScriptedModel(lambda request: 1 / 0) as model,
        pytest.raises(openai.BadRequestError),
    ):
        complete(model)


def test_it_and_tools_import_neither_langgraph_nor_openai():
    code = (
        "import sys, keryx.testing, keryx.tools; print({'langgraph', 'openai'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
