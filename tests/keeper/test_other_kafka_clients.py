import json
import subprocess

import pytest

from infra.testservers import ApacheKafka
from tests.support.programs import require
from tests.support.script import objective


def job_line(id):
    return json.dumps({"id": id, "objective": objective([("lookup", {"name": id})])}) + "\n"


async def test_a_job_sent_with_kcat_comes_out_for_kcat(fleet):
    require("kcat")

    def kcat(mode, topic, *options, **streams):
        command = ["kcat", mode, "-b", fleet.servers.kafka, "-t", f"{fleet.namespace}.{topic}"]
        return subprocess.run([*command, *options], text=True, check=True, timeout=60, **streams)

    kcat("-P", "jobs", input=job_line("from-kcat"))
    await fleet.topic("results").first("from-kcat")

    lines = kcat("-C", "results", "-e", "-q", capture_output=True).stdout.split("\n")[:-1]
    outputs = {result["id"]: result["output"] for result in map(json.loads, lines)}
    assert outputs["from-kcat"] == "found from-kcat"


async def test_a_job_typed_into_the_java_console_producer_comes_out(fleet):
    broker = fleet.servers.broker
    if not isinstance(broker, ApacheKafka):
        pytest.skip("needs Kafka's jars: --servers apache, without Docker")
    command = broker.tool_command(
        "org.apache.kafka.tools.ConsoleProducer",
        *("--bootstrap-server", broker.bootstrap, "--topic", f"{fleet.namespace}.jobs"),
    )
    subprocess.run(command, input=job_line("from-java"), text=True, check=True, timeout=90)

    assert (await fleet.topic("results").first("from-java"))["output"] == "found from-java"
