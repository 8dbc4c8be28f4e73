"""A user's own vLLM pods: a Deployment and a Service, with no preStop hook and the default grace period."""

import os
import sys

from tests.batching.engines import INSTALLED, Vllm
from tests.containers.cluster_images import PAUSE
from tests.containers.cluster_worker import KV_TOKENS, PORT
from tests.helpers.lab import CACHE, ROOT

IS_REAL = bool(os.environ.get("WARMLINE_TEST_VLLM"))


def program():
    """(command, variables, folders of this machine that it needs)"""
    folders = {"/usr", sys.base_prefix, str(CACHE.expanduser()), str(ROOT)}
    if not IS_REAL:
        return [sys.executable, "-m", "tests.containers.cluster_worker"], {"PYTHONPATH": str(ROOT)}, folders
    vllm = Vllm(kv_bytes=KV_TOKENS * 1024, args=("--host", "0.0.0.0", "--port", PORT))
    return [*map(str, vllm.command)], vllm.env, folders | {str((INSTALLED / "venv/bin/python").resolve().parents[1])}


def vllm_objects(replicas):
    command, variables, folders = program()
    labels = {"app.kubernetes.io/name": "vllm"}
    mounts = [{"name": f"folder-{n}", "mountPath": path, "readOnly": True} for n, path in enumerate(sorted(folders))]
    container = {
        "name": "vllm",
        "image": PAUSE,
        "command": command,
        "env": [{"name": name, "value": value} for name, value in (variables | {"HOME": "/tmp"}).items()],
        "ports": [{"name": "http", "containerPort": PORT}],
        "readinessProbe": {"httpGet": {"path": "/health", "port": "http"}, "periodSeconds": 2, "timeoutSeconds": 10},
        "securityContext": {"runAsUser": 0},
        "volumeMounts": [*mounts, {"name": "shared", "mountPath": "/dev/shm"}],
    }
    volumes = [{"name": mount["name"], "hostPath": {"path": mount["mountPath"]}} for mount in mounts]
    volumes.append({"name": "shared", "emptyDir": {"medium": "Memory"}})
    # With links, the Service would set VLLM_PORT, which vLLM takes for a setting.
    pod = {"containers": [container], "volumes": volumes, "enableServiceLinks": False}
    deployment = {"replicas": replicas, "selector": {"matchLabels": labels}, "progressDeadlineSeconds": 1800}
    deployment["template"] = {"metadata": {"labels": labels}, "spec": pod}
    service = {"selector": labels, "ports": [{"name": "http", "port": 80, "targetPort": "http"}]}
    return [
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "vllm"}, "spec": deployment},
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "vllm"}, "spec": service},
    ]
