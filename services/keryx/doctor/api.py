"""The check of a running `keryx serve`. Its token is never sent."""

import httpx
from dotenv import dotenv_values

from keryx.api.settings import ApiSettings
from keryx.contracts.errors import KeryxError
from keryx.doctor.findings import Finding, ok, problem
from keryx.embedded import is_running
from keryx.embedded.home import Home
from keryx.settings import Settings

_SECONDS = 20  # under `keryx dev` it starts on first use


def check_api(settings: Settings) -> list[Finding]:
    """Nothing, unless KERYX_API_URL or `keryx dev` says where one should be."""
    try:
        url = ApiSettings.load().url
    except KeryxError:  # the check of the settings has said so
        return []
    if url is None and is_running(settings.home):
        url = dotenv_values(Home(settings.home).env).get("KERYX_API_URL")
    if url is None:
        return []
    try:
        reply = httpx.get(f"{url.rstrip('/')}/readyz", timeout=_SECONDS, trust_env=False)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        advice = "Start `keryx serve`, or correct KERYX_API_URL."
        return [problem("api", f"Nothing answers at {url}: {error}. {advice}")]
    if reply.text == "ok\n":
        return [ok("api", f"The API and the console are ready at {url}.")]
    said = " ".join(reply.text.split())[:200]
    return [problem("api", f"{url} is not ready: it answered {reply.status_code}, {said}")]
