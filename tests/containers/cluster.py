"""A namespace of the test's cluster, and a release of the chart in it."""

import functools
import http.client
import json
import os
import secrets
import time
from types import SimpleNamespace

from tests.containers import images
from tests.containers.cluster_node import KUBECONFIG, PROGRAMS, start_node
from tests.containers.docker import output
from tests.deploy.tools import CHART, panel_queries, query, since_start, tool
from tests.helpers import web

PATIENCE = 600  # seconds
SECRET = ("ADMIN_TOKEN", "API_KEY", "CLUSTER_SECRET", "HOST_KEY", "VALKEY_PASSWORD")
SMALL = {"resources": {"requests": {"cpu": "10m", "memory": "32Mi"}}}  # so that all pods fit a small node


def kubectl(*arguments, **options):
    return output(PROGRAMS / "kubectl", f"--kubeconfig={KUBECONFIG}", *arguments, **options)


def eventually(condition, what):
    """As web.until, for a condition that is too costly to ask a hundred times a second."""
    return web.until(lambda: condition() or time.sleep(1), what, PATIENCE)


@functools.cache
def start_cluster():
    start_node(os.environ["WARMLINE_TEST_IMAGES"])
    kubectl("apply", "--server-side", f"--filename={PROGRAMS.parent}/definitions")
    kubectl("wait", "--for=condition=Established", "crd", "--all", f"--timeout={PATIENCE}s")
    eventually(lambda: " Ready " in kubectl("get", "nodes"), "the node")


def request(address, path, body=None, headers=None):
    connection = http.client.HTTPConnection(address, timeout=120)
    connection.request("POST" if body else "GET", path, body and json.dumps(body), headers or {})
    return web.finish(connection)


class Namespace:
    def __init__(self, name, security):
        start_cluster()
        self.name = name
        labels = {"pod-security.kubernetes.io/enforce": security}
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})

    def kubectl(self, *arguments, **options):
        return kubectl(f"--namespace={self.name}", *arguments, **options)

    def apply(self, *objects, options=()):
        listed = {"apiVersion": "v1", "kind": "List", "items": objects}
        return self.kubectl("apply", *options, "--filename=-", input=json.dumps(listed).encode())

    def get(self, *arguments):
        return json.loads(self.kubectl("get", "--output=json", *arguments))

    def pods(self, workload):
        """Those that are terminating too."""
        return self.get("pods", f"--selector=app.kubernetes.io/name={workload.partition('/')[2]}")["items"]

    def await_rollout(self, workload):
        """Returns once all its pods are new and ready, and the old ones are gone."""

        def is_settled():
            pods = self.pods(workload)
            states = [
                state["ready"] for pod in pods for state in pod["status"].get("containerStatuses", [{"ready": False}])
            ]
            return all(states) and len(pods) == self.get(workload)["spec"]["replicas"]

        self.kubectl("rollout", "status", workload, f"--timeout={3 * PATIENCE}s")
        eventually(is_settled, f"the old pods of {workload} to end")

    def restart(self, workload):
        self.kubectl("rollout", "restart", workload)
        self.await_rollout(workload)

    def scale(self, workload, replicas):
        self.kubectl("scale", workload, f"--replicas={replicas}")
        self.await_rollout(workload)

    def signal(self, pod, container, name):
        identity = status_of(pod, container)["containerID"].removeprefix("containerd://")
        output("ctr", "--namespace=k8s.io", "tasks", "kill", f"--signal={name}", identity)

    def kill(self, pod, *containers):
        """Nothing in the pod gets a chance to hand over."""
        for container in containers:
            self.signal(pod, container, "SIGKILL")
        self.kubectl("delete", "pod", pod["metadata"]["name"], "--grace-period=1")

    def delete(self):
        print(self.kubectl("get", "pods", "--output=wide"), self.kubectl("events", "--types=Warning"), sep="\n")
        self.kubectl("delete", "deployments,statefulsets", "--all", "--cascade=orphan")
        self.kubectl("delete", "replicasets", "--all", "--cascade=orphan")
        self.kubectl("delete", "pods", "--all", "--grace-period=1")
        kubectl("delete", "namespace", self.name, "--wait=false")


def status_of(pod, container):
    states = pod["status"]["containerStatuses"] + pod["status"].get("initContainerStatuses", [])
    return next(state for state in states if state["name"] == container)


class Release(Namespace):
    """The chart with one of its examples, under the restricted Pod Security Standard."""

    FRONTS = "deployment/warmline-front"

    def __init__(self, name, example, **values):
        super().__init__(name, "restricted")
        self.secret = {entry: secrets.token_hex(24) for entry in SECRET}
        self.write_secret()
        self.example = CHART / f"examples/{example}.yaml"
        prometheus = SMALL | {"enabled": True, "interval": "2s"}
        self.values = {"image": images.WARMLINE_IMAGE, "fronts": SMALL | {"replicas": 2}, "valkey": SMALL}
        self.upgrade(prometheus=prometheus, **values)
        self.api = self.address("warmline")
        self.prometheus = SimpleNamespace(request=functools.partial(request, self.address("warmline-prometheus")))

    def write_secret(self, **entries):
        self.secret |= entries
        self.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "warmline"}, "stringData": self.secret})

    def helm(self, *arguments, **options):
        return output(tool("helm"), f"--kubeconfig={KUBECONFIG}", f"--namespace={self.name}", *arguments, **options)

    def upgrade(self, **values):
        self.values |= values
        options = ["--install", "--wait", f"--timeout={PATIENCE}s", f"--values={self.example}", "--values=-"]
        self.helm("upgrade", "warmline", CHART, *options, input=json.dumps(self.values).encode())
        self.await_rollout(self.FRONTS)

    def address(self, service):
        spec = self.get("service", service)["spec"]
        return f"{spec['clusterIP']}:{spec['ports'][0]['port']}"

    def chat(self, model, key=None):
        body = {"model": model, "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 120}
        return request(
            self.api, "/v1/chat/completions", body, {"Authorization": f"Bearer {key or self.secret['API_KEY']}"}
        )

    def admin(self, pod, path):
        token = {"Authorization": f"Bearer {self.secret['ADMIN_TOKEN']}"}
        return request(f"{pod['status']['podIP']}:9464", path, headers=token).ok()

    def await_workers(self, count):
        def states():
            lists = (self.admin(pod, "/api/workers").json()["workers"] for pod in self.pods(self.FRONTS))
            return {tuple(worker["state"] for worker in workers) for workers in lists}

        eventually(lambda: states() == {("up",) * count}, f"every front to have {count} workers")

    def query(self, expression):
        return query(self.prometheus, expression)

    def panel(self, title):
        """The sum of what a board's panel shows, with totals in place of rates."""
        return sum(self.query(since_start(next(text for name, text in panel_queries() if name == title))))

    def await_scrape(self, targets):
        (now,) = eventually(lambda: self.query("vector(time())"), "Prometheus")
        fresh = f"count(up) == {targets} and sum(up) == {targets} and min(timestamp(up)) > {now}"
        eventually(lambda: self.query(fresh), f"a scrape of {targets} pods")

    def alerts(self):
        """Those that fire, or will if nothing changes."""
        alerts = self.prometheus.request("/api/v1/alerts").ok().json()["data"]["alerts"]
        return {alert["labels"]["alertname"] for alert in alerts}

    def rules(self):
        """{alert: its health}, as Prometheus has loaded them."""
        groups = self.prometheus.request("/api/v1/rules").ok().json()["data"]["groups"]
        return {rule["name"]: rule["health"] for group in groups for rule in group["rules"]}

    def delete(self):
        for pod in self.get("pods")["items"]:
            if any(container["name"] == "warmline" for container in pod["spec"]["containers"]):
                lines = self.kubectl(
                    "logs", pod["metadata"]["name"], "--container=warmline", "--ignore-errors"
                ).splitlines()
                print(pod["metadata"]["name"], *[line for line in lines if not line.startswith("{")][-40:], sep="\n")
        super().delete()
