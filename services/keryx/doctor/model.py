"""The check of the model server. It asks for the list of models, which costs nothing."""

from keryx.doctor.findings import Finding, ok, problem, skipped
from keryx.models.server import server_for
from keryx.runtime import DeferSignal, StepError
from keryx.settings import Settings


async def check_model(settings: Settings) -> Finding:
    if settings.model_url is None:
        return skipped("model", "KERYX_MODEL_URL is not set.")
    try:
        server = server_for(settings.model_copy(update={"model_timeout": settings.connect_seconds}))
        return ok("model", server.says(f"answers, and lists {await server.only_model()}."))
    except DeferSignal:
        return ok("model", server.says("answers, and is busy."))
    except StepError as error:
        if error.code == "model_timeout":
            what = f"did not list its models in {settings.connect_seconds:g} s. Check that it runs."
            return problem("model", server.says(what))
        if settings.model and error.code == "model_not_chosen":
            return ok("model", server.says("answers."))
        if settings.model and error.code == "model_not_found":
            what = "answers, but has no list of models. Check the URL, which usually ends in /v1."
            return skipped("model", server.says(what))
        return problem("model", str(error))
