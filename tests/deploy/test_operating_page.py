"""The tables of docs/operating.md, held to what they describe."""

import re

from tests.deploy.tools import alert_rules, declared_metrics
from tests.helpers.lab import ROOT


def table(heading):
    """{first cell: the other cells} for the rows of a section that start with a name."""
    page = (ROOT / "docs/operating.md").read_text()
    section = re.search(rf"^#+ {heading}\n(.*?)(?=^#|\Z)", page, re.DOTALL | re.MULTILINE)[1]
    rows = [line.replace("`", "").split("|")[1:-1] for line in section.splitlines() if line.startswith("| `")]
    return {name: [cell.strip() for cell in row[1:]] for row in rows for name in row[0].strip().split(", ")}


def test_the_metrics_are_those_declared():
    documented = {name: (kind, re.findall(r"\w+", labels)) for name, (kind, labels, _) in table("Metrics").items()}
    assert documented == declared_metrics()


def test_the_alerts_are_those_shipped():
    documented = {name: cells[0] for name, cells in table("Alerts").items()}
    assert documented == {name: rule["labels"]["severity"] for name, rule in alert_rules().items()}


def test_the_log_fields_are_those_written():
    source = (ROOT / "proxy/report/turn_report.cpp").read_text()
    assert set(table("The request log")) == set(re.findall(r'\("(\w+)",', source))


def test_the_settings_are_those_that_compose_reads():
    files = [ROOT / "docker-compose.yml", ROOT / "deploy/compose/cuda.yml", ROOT / "deploy/compose/rocm.yml"]
    read = re.findall(r"\$\{(\w+)|(\w+): # passed on", "".join(file.read_text() for file in files))
    assert set(table("Settings")) == {"".join(names) for names in read}
