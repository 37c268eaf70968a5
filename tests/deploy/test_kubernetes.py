"""The manifests, before a real API server and the settings loader. There is no kubelet, so no pod starts."""

import copy
import json
import os
import secrets
import subprocess
from contextlib import ExitStack

import pytest
import yaml

from gridmedian.cli.flags import parse
from tests.broker import free_ports
from tests.deploy.tools import DEPLOY, background, need, run
from tests.service.harness import PATIENCE_SECONDS, wait_for

pytestmark = pytest.mark.xdist_group("kubernetes")
MANIFESTS = DEPLOY / "kubernetes"
DEPLOYMENTS = ["gridmedian", "gridmedian-serve"]
PASSWORD = "from the secret"


@pytest.fixture(scope="module")
def manifests():
    """By kind and name."""
    documents = yaml.safe_load_all(run("kubectl", "kustomize", MANIFESTS))
    return {(each["kind"], each["metadata"]["name"]): each for each in documents}


def _etcd(folder, url, peer_url):
    flags = [f"--data-dir={folder}/etcd", "--unsafe-no-fsync", f"--initial-cluster=default={peer_url}"]
    flags += [f"--listen-client-urls={url}", f"--advertise-client-urls={url}"]
    flags += [f"--listen-peer-urls={peer_url}", f"--initial-advertise-peer-urls={peer_url}"]
    return ["etcd", *flags]


def _api_server(folder, port, etcd_url, token):
    key, tokens = folder / "accounts.key", folder / "tokens.csv"
    run("openssl", "genrsa", "-out", key, "2048")
    tokens.write_text(f"{token},admin,1,system:masters\n")
    flags = [f"--etcd-servers={etcd_url}", f"--cert-dir={folder}", f"--token-auth-file={tokens}"]
    flags += ["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", f"--secure-port={port}"]
    flags += [f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"]
    flags += ["--service-account-issuer=test", "--service-cluster-ip-range=10.0.0.0/24"]
    # The reconciler refuses an address on loopback.
    return ["kube-apiserver", *flags, "--endpoint-reconciler-type=none", "--authorization-mode=RBAC"]


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    """Runs kubectl in a namespace that enforces the restricted level, and never in the user's own cluster."""
    for program in ("etcd", "kube-apiserver", "kubectl"):
        need(program)
    folder, token = tmp_path_factory.mktemp("kubernetes"), secrets.token_hex()
    port, *etcd_ports = free_ports(3)
    etcd_url, peer_url = (f"http://127.0.0.1:{own}" for own in etcd_ports)
    flags = [f"--kubeconfig={os.devnull}", f"--cache-dir={folder}/cache", f"--server=https://127.0.0.1:{port}"]
    flags += [f"--certificate-authority={folder}/apiserver.crt", f"--token={token}"]
    flags += ["--namespace=restricted", "--warnings-as-errors"]

    def kubectl(*words, manifest=None):
        options = {"input": json.dumps(manifest), "capture_output": True, "text": True, "timeout": PATIENCE_SECONDS}
        return subprocess.run(["kubectl", *flags, *words], **options)

    def is_ready():
        assert all(server.poll() is None for server in servers), (folder / "log").read_text()
        return kubectl("get", "--raw=/readyz").returncode == 0

    with ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))
        commands = _etcd(folder, etcd_url, peer_url), _api_server(folder, port, etcd_url, token)
        servers = [stack.enter_context(background(*words, stdout=log, stderr=log)) for words in commands]
        wait_for(is_ready, "the API server")
        levels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
        kubectl("create", "namespace", "restricted").check_returncode()
        kubectl("label", "namespace", "restricted", *levels).check_returncode()
        # In a whole cluster, a controller makes this.
        kubectl("create", "serviceaccount", "default").check_returncode()
        yield kubectl


def _try(kubectl, manifest):
    return kubectl("apply", "--validate=strict", "--dry-run=server", "--filename=-", manifest=manifest)


def _pod(deployment):
    template = copy.deepcopy(deployment["spec"]["template"])
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "replica"}, "spec": template["spec"]}


def test_the_api_server_takes_every_manifest_without_a_warning(kubectl, manifests):
    applied = kubectl("apply", "--validate=strict", f"--kustomize={MANIFESTS}")
    assert applied.returncode == 0, applied.stderr
    assert applied.stdout.count(" created\n") == len(manifests)


def test_a_misspelt_field_is_refused(kubectl, manifests):
    budget = copy.deepcopy(manifests["PodDisruptionBudget", "gridmedian"])
    budget["spec"]["maxUnavailible"] = budget["spec"].pop("maxUnavailable")
    refusal = _try(kubectl, budget)
    assert refusal.returncode and 'unknown field "spec.maxUnavailible"' in refusal.stderr


@pytest.mark.parametrize("name", DEPLOYMENTS)
def test_a_pod_is_admitted_only_while_it_is_restricted(kubectl, manifests, name):
    """The level is enforced on pods, and not on the Deployments that make them."""
    pod = _pod(manifests["Deployment", name])
    admitted = _try(kubectl, pod)
    assert admitted.returncode == 0, admitted.stderr
    del pod["spec"]["containers"][0]["securityContext"]["capabilities"]
    refusal = _try(kubectl, pod)
    assert refusal.returncode and 'forbidden: violates PodSecurity "restricted' in refusal.stderr


@pytest.mark.parametrize("name", DEPLOYMENTS)
def test_the_budget_and_the_service_choose_their_own_pods_only(manifests, name):
    labels = {each: manifests["Deployment", each]["spec"]["template"]["metadata"]["labels"] for each in DEPLOYMENTS}
    budget, service = (manifests[kind, name]["spec"] for kind in ("PodDisruptionBudget", "Service"))
    for selector in (budget["selector"]["matchLabels"], service["selector"]):
        assert [each for each in DEPLOYMENTS if selector.items() <= labels[each].items()] == [name]


@pytest.fixture
def load(manifests, tmp_path, monkeypatch):
    """`load(name)` gives a Deployment's container and its settings, with its volumes made under `tmp_path`."""

    def load(name):
        pod = manifests["Deployment", name]["spec"]["template"]["spec"]
        [container] = pod["containers"]
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        mounts = {mount["mountPath"]: volumes[mount["name"]] for mount in container["volumeMounts"]}
        assert container["securityContext"]["readOnlyRootFilesystem"] and "emptyDir" in mounts.pop("/tmp")

        def moved(text):
            for path in mounts:
                text = text.replace(f"{path}/", f"{tmp_path}{path}/")
            return text

        for path, volume in mounts.items():
            if "secret" in volume:
                files = {"password": PASSWORD, "ca.pem": ""}
            else:
                files = manifests["ConfigMap", volume["configMap"]["name"]]["data"]
            folder = tmp_path / path.lstrip("/")
            folder.mkdir(parents=True)
            for file, text in files.items():
                (folder / file).write_text(moved(text))
        for variable in container["env"]:
            monkeypatch.setenv(variable["name"], moved(variable["value"]))
        command, *words = map(moved, container["args"])
        return container, parse(command, "a command", words)[0]

    return load


@pytest.mark.parametrize(
    ("name", "host", "port"), [("gridmedian", "metrics_host", "metrics_port"), ("gridmedian-serve", "host", "port")]
)
def test_the_settings_load_and_listen_where_the_probes_ask(load, manifests, name, host, port):
    container, settings = load(name)
    assert settings.client_properties()["sasl.password"] == PASSWORD
    assert getattr(settings, host) == "0.0.0.0"
    ports = {each["name"]: each["containerPort"] for each in container["ports"]}
    asked = [container[f"{kind}Probe"]["httpGet"]["port"] for kind in ("startup", "liveness", "readiness")]
    asked += [each["targetPort"] for each in manifests["Service", name]["spec"]["ports"]]
    assert {ports[each] for each in asked} == {getattr(settings, port)}


def test_the_memory_limit_follows_the_rule_in_the_docs(load):
    container, settings = load("gridmedian")
    assert not settings.scale_out, "the rule then counts each shard"
    memory = {amounts["memory"] for amounts in container["resources"].values()}
    assert memory == {f"{600 + 1.5 * settings.max_memory:.0f}M"}
