"""How many tokens a model's context holds."""

from keryx.models.server import server_for
from keryx.runtime import RunningStep, current_step
from keryx.settings import Settings


async def context_of(model: str | None) -> int:
    """KERYX_MODEL_CONTEXT if it is set, else what the server says, else that setting's default.

    None is the model that `call_model` would use for the running step.
    """
    step = current_step()
    settings = step.settings
    if set_by_user(settings) or (settings.model_url is None and needs_no_server(step)):
        return settings.model_context
    limit = await server_for(settings).limits.of(await chosen_model(step, model))
    return limit.tokens or settings.model_context


async def chosen_model(step: RunningStep, model: str | None) -> str:
    if named := model or step.job.model or step.settings.model:
        return named
    if needs_no_server(step):
        return str(step.rerun.recorded_model())
    return await server_for(step.settings).only_model()


def needs_no_server(step: RunningStep) -> bool:
    return step.rerun is not None and not step.rerun.spec.live_model


def set_by_user(settings: Settings) -> bool:
    return "model_context" in settings.model_fields_set
