"""The programs of scripts/install-tools.sh, and what the repository declares about its metrics."""

import json
import os
import re
import subprocess
from urllib.parse import urlencode

import yaml

from tests.helpers.lab import CACHE, ROOT

BOARDS = sorted((ROOT / "dashboards/grafana").glob("*.json"))
ALERTS = ROOT / "dashboards/prometheus/alerts.yml"
CHART = ROOT / "deploy/chart"


def tool(name):
    path = (CACHE / "tools" / "bin" / name).expanduser()
    assert path.exists(), f"{name} is missing: run scripts/install-tools.sh"
    return path


def run(*command, **options):
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, timeout=120, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def compose_config(*overrides, **variables):
    """The project as Compose resolves it, without this machine's variables or its .env file."""
    files = [f"--file={ROOT / file}" for file in ("docker-compose.yml", *overrides)]
    command = [tool("docker-compose"), f"--env-file={os.devnull}", *files, "config", "--format=json"]
    return json.loads(run(*command, env={"HOME": os.devnull} | variables))


def query(prometheus, expression):
    """The values of an instant query, without NaN."""
    answer = prometheus.request("/api/v1/query?" + urlencode({"query": expression})).ok()
    return [float(series["value"][1]) for series in answer.json()["data"]["result"] if series["value"][1] != "NaN"]


def declared_metrics():
    """{name: (kind, labels)} from metric_names.hpp."""
    source = (ROOT / "telemetry/metric_names.hpp").read_text()
    found = re.findall(r'Metric \w+\{(\w+),\s*"(\w+)",\s*"(?:[^"\\]|\\.)*"(.*?)\};', source, re.DOTALL)
    assert len(found) == source.count("constexpr Metric ")
    return {f"warmline_{name}": (kind, re.findall(r'[{,]\s*"(\w+)["=]', labels)) for kind, name, labels in found}


def panel_queries():
    """(title, expression) for every query on every board."""
    panels = [panel for board in BOARDS for panel in json.loads(board.read_text())["panels"]]
    return [(panel["title"], target["expr"]) for panel in panels for target in panel["targets"]]


def since_start(expression):
    """A panel's query for all models, with each counter's exact total in place of its rate or its increase."""
    return re.sub(r"(?:rate|increase)\(([^()]*)\[\$\w+\]\)", r"\1", expression).replace("$model", ".*")


def alert_rules():
    return {rule["alert"]: rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]}


def helm_template(values, *options):
    """The finished process that rendered the chart with these values, as the release `warmline`."""
    command = [tool("helm"), "template", "warmline", CHART, *options, "--values=-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True, timeout=120)


def rendered(example, *options, **values):
    """The chart's objects for a file of its examples, with further values."""
    result = helm_template(values, f"--values={CHART}/examples/{example}.yaml", *options)
    assert result.returncode == 0, result.stderr
    return [item for item in yaml.safe_load_all(result.stdout) if item]
