"""A real `keryx serve`, and plain HTTP to it."""

import json
import re
import socket
import time
from contextlib import contextmanager
from urllib.parse import quote

import httpx

from tests.support.cluster import PATIENCE, eventually, variables

TOKEN = "the-tests-own-token"


class Api:
    def __init__(self, cluster, process):
        self.cluster = cluster
        self.process = process
        self.port = int(re.search(r"ready at \S+:(\d+)", process.wait_until_ready().log)[1])
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(
            base_url=f"{self.url}/v1/",
            headers={"Authorization": f"Bearer {TOKEN}"},
            timeout=PATIENCE,
            trust_env=False,
            verify=False,
        )

    def get(self, path, **parameters):
        reply = self.http.get(path, params=parameters)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def post(self, path, **body):
        reply = self.http.post(path, json=body)
        assert reply.is_success, reply.text
        return reply.json()

    def submit(self, **job):
        """Returns once it can be read, which takes a while if a keeper is joining its group."""
        deadline = time.monotonic() + PATIENCE
        while not (receipt := self.post("jobs", **job))["arrived"]:
            assert time.monotonic() < deadline, receipt
            job["id"] = receipt["id"]
        return receipt["id"]

    def run(self, **job):
        return self.result(self.submit(**job))

    def result(self, id):
        for _ in range(PATIENCE // 20):
            reply = self.http.get(path_of(id, "/result"), params={"wait": 20})
            if reply.status_code not in (404, 409):
                break
        assert reply.status_code == 200, reply.text
        return reply.json()

    async def stands(self, id, code):
        """Waits until the job's standing has this code, and returns it."""

        def found():
            standing = self.get(path_of(id))["standing"]
            return standing["code"] == code and standing

        return await eventually(found, f"{code} for {id}")

    def metric(self, name):
        found = re.search(rf"^{name} (\S+)", self.http.get(f"{self.url}/metrics").text, re.M)
        return float(found[1])


def serve(cluster, **settings):
    return Api(cluster, cluster.fork(["serve", "--port", "0"], cluster.env | variables(settings)))


def path_of(id, rest=""):
    return f"jobs/{quote(id, safe='')}{rest}"


def refusal(reply):
    """Its status and code, having checked the one shape that errors have."""
    [(name, error)] = reply.json().items()
    assert (name, list(error)) == ("error", ["code", "message"])
    return reply.status_code, error["code"]


def frames(lines):
    """Server-sent events, each as a dictionary of its fields."""
    fields = {}
    for line in lines:
        name, _, value = line.partition(": ")
        if line:
            fields[name] = json.loads(value) if name == "data" else value
        elif "data" in fields:
            yield fields
        if not line:
            fields = {}


@contextmanager
def dead_address():
    """A port of the test's own, at which every connection is refused."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"
