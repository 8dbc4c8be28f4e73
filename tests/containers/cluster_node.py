"""Starts Kubernetes with one node, inside the sandbox. Everything ends with the sandbox."""

import json
import secrets
import shutil
from pathlib import Path

from tests.containers import sandbox
from tests.containers.cluster_images import PAUSE
from tests.containers.docker import output
from tests.helpers import web
from tests.helpers.lab import Service

PROGRAMS = sandbox.HOME.parent / "kubernetes/bin"  # of scripts/test-kubernetes.sh
NODE, PODS, SERVICES = "10.87.0.1", "10.88.0.0/16", "10.96.0.0/16"
STATE = Path("/run/cluster")
KUBECONFIG = STATE / "kubeconfig"
# The kubelet insists on these. They hold for the whole machine, so it is shown plain files instead.
KERNEL_SETTINGS = {"vm/overcommit_memory": 1, "vm/panic_on_oom": 0, "kernel/panic": 10, "kernel/panic_on_oops": 1}
KERNEL_SETTINGS |= {"kernel/keys/root_maxkeys": 1_000_000, "kernel/keys/root_maxbytes": 25_000_000}


def write(name, content):
    file = STATE / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(content if isinstance(content, str) else json.dumps(content))
    return file


def start(name, *arguments, **flags):
    service = Service(sandbox.scratch(), name)
    program = shutil.which(name, path=PROGRAMS) or name
    service.spawn([program, *arguments, *(f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items())])
    return service


def make_network():
    """Each pod gets a routed link, so that kube-proxy's rules need no bridge module."""
    for command in ("link add node type bridge", f"address add {NODE}/32 dev node", "link set node up"):
        output("ip", *command.split())
    output("ip", "route", "add", SERVICES, "dev", "node")
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    addresses = {"type": "host-local", "subnet": PODS, "routes": [{"dst": "0.0.0.0/0"}]}
    write("cni/pods.conflist", {"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": addresses}]})


def start_api():
    token, certificate, key = secrets.token_hex(16), STATE / "apiserver.crt", STATE / "accounts.key"
    output("openssl", "genrsa", "-out", key, 2048)
    server = {"server": f"https://{NODE}:6443", "certificate-authority": str(certificate)}
    config = {"apiVersion": "v1", "kind": "Config", "current-context": "test"}
    config["clusters"], config["users"] = (
        [{"name": "test", "cluster": server}],
        [{"name": "test", "user": {"token": token}}],
    )
    write(KUBECONFIG.name, config | {"contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]})
    start("etcd", data_dir=STATE / "etcd")
    api = start(
        "kube-apiserver",
        etcd_servers="http://127.0.0.1:2379",
        watch_cache=False,  # it needs a newer etcd than conda-forge's
        advertise_address=NODE,
        cert_dir=STATE,
        authorization_mode="RBAC",
        token_auth_file=write("tokens.csv", f"{token},test,1,system:masters"),
        service_cluster_ip_range=SERVICES,
        service_account_issuer="https://kubernetes.default.svc",
        service_account_key_file=key,
        service_account_signing_key_file=key,
        kubelet_preferred_address_types="InternalIP",
    )
    ask = f"{PROGRAMS}/kubectl --kubeconfig={KUBECONFIG} get --raw /readyz"
    output("sh", "-c", f"until {ask}; do kill -0 {api.process.pid} || exit; sleep 2; done", timeout=600)
    start(
        "kube-controller-manager",
        kubeconfig=KUBECONFIG,
        leader_elect=False,
        root_ca_file=certificate,
        service_account_private_key_file=key,
        flex_volume_plugin_dir=STATE / "plugins",
        node_monitor_grace_period="10m",  # a busy machine is not a lost node
    )
    start("kube-scheduler", kubeconfig=KUBECONFIG, leader_elect=False)


def start_runtime(images):
    settings = f"""
        version = 2
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "docker.io/library/{PAUSE}"
        restrict_oom_score_adj = true
        disable_apparmor = true
        cni = {{bin_dir = "/usr/lib/cni", conf_dir = "{STATE}/cni"}}
    """
    start("containerd", config=write("containerd.toml", settings))
    web.until(Path("/run/containerd/containerd.sock").exists, "containerd", 300)
    output("ctr", "--namespace=k8s.io", "images", "import", images)


def start_kubelet():
    for name, value in KERNEL_SETTINGS.items():
        sandbox.mount("--bind", write(f"kernel/{name}", str(value)), f"/proc/sys/{name}")
    settings = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "failSwapOn": False,
        "protectKernelDefaults": True,
        "oomScoreAdj": 0,
        "evictionHard": {"memory.available": "100Mi"},
        "imageGCHighThresholdPercent": 100,
        "clusterDNS": [NODE],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "volumePluginDir": str(STATE / "plugins"),
    }
    node = {"kubeconfig": KUBECONFIG, "hostname_override": "node"}
    start("kubelet", config=write("kubelet.json", settings), node_ip=NODE, **node)
    # Zeros leave the machine's settings for connection tracking alone.
    tracking = {
        f"conntrack_{name}": 0 for name in ("max_per_core", "tcp_timeout_established", "tcp_timeout_close_wait")
    }
    start("kube-proxy", oom_score_adj=0, **node, **tracking)
    zone = f".:53 {{\n bind {NODE}\n kubernetes cluster.local {{\n  kubeconfig {KUBECONFIG} test\n }}\n}}\n"
    start("coredns", conf=write("Corefile", zone))


def start_node(images):
    """`images` is the tar file of cluster_images.py."""
    assert sandbox.is_inside(), "a cluster would change the machine's network: run scripts/test-kubernetes.sh"
    make_network()
    start_runtime(images)
    start_api()
    start_kubelet()
