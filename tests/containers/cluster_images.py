"""Usage: python -m tests.containers.with_docker python -m tests.containers.cluster_images FILE

Writes every image that the cluster runs to a tar file.
"""

import sys

import yaml

from tests.containers import docker, images, stand_ins
from tests.deploy.tools import CHART, tool

DEFAULTS = yaml.safe_load((CHART / "values.yaml").read_text())
PAUSE = "pause:test"  # holds a pod's namespaces. Its Debian is also where the workers' programs are mounted


def export(file):
    valkey, prometheus = DEFAULTS["valkey"]["image"], DEFAULTS["prometheus"]["image"]
    images.build()
    stand_ins.make(PAUSE, ["USER 65535", 'ENTRYPOINT ["sleep", "infinity"]'])
    if not docker.has_real_images():
        stand_ins.make(valkey, [], stand_ins.with_libraries(tool("valkey-server"), "/usr/local"))
        docker.docker("tag", stand_ins.PROMETHEUS, prometheus)
    images.export(file, images.WARMLINE_IMAGE, images.ENGINE_IMAGE, PAUSE, valkey, prometheus)


if __name__ == "__main__":
    export(sys.argv[1])
