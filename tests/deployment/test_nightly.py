import subprocess

import yaml

from tests.deployment import launches
from tests.evaluation.support import report_of, write_suite
from tests.support.cluster import ROOT
from tests.support.programs import require


def test_the_cron_jobs_command_line_runs_and_its_folders_are_mounted(cluster):
    require("kubectl")
    rendered = subprocess.check_output(["kubectl", "kustomize", ROOT / "k8s/nightly"])
    found = {manifest["kind"]: manifest for manifest in yaml.safe_load_all(rendered)}
    pod = found["CronJob"]["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    mounts = {mount["mountPath"]: volumes[mount["name"]] for mount in container["volumeMounts"]}
    claim = found["PersistentVolumeClaim"]["metadata"]["name"]

    assert mounts["/adapters"]["persistentVolumeClaim"] == {"claimName": claim}
    assert "configMap" in mounts["/etc/keryx"]
    assert "keryx-gateway" not in str(container)  # the providers' keys

    here = {
        "/adapters": cluster.folder / "adapters",
        "/etc/keryx/suite.jsonl": write_suite(cluster.folder / "suite.jsonl", *range(6)),
    }
    assert here.keys() <= set(container["args"])
    cluster.env |= launches.IMAGE_ENV
    done = cluster.keryx(*(here.get(word, word) for word in container["args"]))
    assert report_of(done)["outcome"] == "skipped"
