"""The reference pages list exactly what the code's own tables hold."""

import ast
import re

import pytest
from manual import PAGES, blocks, code_spans, prose

from rooftop import events as ev
from rooftop.check import results as check
from rooftop.check import stored_reports
from rooftop.check.probes.trials import TRIALS
from rooftop.check.reports import brief
from rooftop.check.rules.registry import rules
from rooftop.cli import profile_report, serve, sweep
from rooftop.config import Config, GpuSpec, ModelSpec, load_config
from rooftop.hardware import throttle
from rooftop.predict import result as predict
from rooftop.roofline import BOUNDS
from rooftop.state.metrics import METRICS
from rooftop.state.store import Store
from rooftop.views import diagnosis, prometheus, results, snapshot, summary
from rooftop.views.profile import baseline, breakdown, operators, readings, steps
from rooftop.views.profile import report as profile
from rooftop.workloads.registry import OFFERED, WORKLOADS
from support import ROOT

REFERENCE = ROOT / "docs" / "reference"
STRUCTS = {
    "Snapshot": snapshot.Snapshot,
    "Diagnosis": snapshot.DiagnosisSnapshot,
    "Host": snapshot.HostSnapshot,
    "Device": snapshot.DeviceSnapshot,
    "Roof": results.RoofResult,
    "Process": snapshot.ProcessSnapshot,
    "Server": snapshot.ServerSnapshot,
    "Run": results.RunResult,
    "Sweep": results.Sweep,
    "Result": results.DeviceResult,
    "Link": results.Link,
    "GPU left out": results.LeftOut,
    "Profile": profile.Profile,
    "Profiled device": profile.ProfiledDevice,
    "Split seconds": breakdown.Split,
    "Step": steps.StepResult,
    "Parts": ev.Parts,
    "Line": steps.LineResult,
    "Operator": operators.OperatorResult,
    "Kernel": operators.KernelResult,
    "Source": ev.Source,
    "Rank": profile.RankResult,
    "Phase": profile.PhaseResult,
    "GPU readings": readings.GpuReadings,
    "Baseline": baseline.BaselineResult,
    "Changed operator": baseline.OperatorChange,
    "Prediction": predict.Predictions,
    "Model": predict.ModelSummary,
    "Typical": predict.Typical,
    "Full memory": predict.FullMemory,
    "Report": check.Report,
    "Finding": check.Finding,
    "Checked device": check.DeviceReport,
    "Measurement": check.Measurement,
    "Adapter": check.AdapterReport,
    "Peer copy": check.PeerCopy,
    "Network pair": check.PairReport,
    "Soak": check.SoakReport,
    "Soak fault": check.SoakFault,
    "Soak device": check.SoakDevice,
    "Comparison": stored_reports.Comparison,
    "Compared node": stored_reports.RankedNode,
    "Unreadable file": stored_reports.UnreadableFile,
    "Summary": summary.Summary,
    "Summed device": summary.DeviceSummary,
    "Summed server": summary.ServerSummary,
}


def section(page, heading):
    return re.search(rf"^## {heading}\n(.*?)(?=^## |\Z)", prose(REFERENCE / page), re.M | re.S)[1]


def labelled_lists(page):
    """Returns the names in each item of the form "- **Label:** `a`, `b` (a remark)", without the remarks."""
    items = re.findall(r"^- \*\*(.+?):\*\*(.*(?:\n  .*)*)", prose(REFERENCE / page), re.M)
    return {label: code_spans(re.sub(r"\([^)]*\)", "", item)) for label, item in items}


def listed_names(text):
    """Returns the names with which a list's items begin."""
    return [name for start in re.findall(r"^- ((?:`\w+`(?:, | and )?)+)", text, re.M) for name in code_spans(start)]


@pytest.mark.parametrize("label", STRUCTS)
def test_json_fields(label):
    fields = set(STRUCTS[label].__struct_encode_fields__) - {"readings"}  # each reading is a field of its device
    assert set(labelled_lists("json.md")[label]) == fields


def test_readings_throttle_reasons_and_csv_columns():
    listed = labelled_lists("json.md")
    assert listed["Readings"] == list(METRICS)
    assert set(listed["Throttle reasons"]) == {reason.name for reason in throttle.REASONS}
    columns = next(summary.rows([], Store("bf16")))
    assert listed["Replay columns"] == [column for column in columns if column not in METRICS]
    assert ["size", *listed["Sweep columns"]] == next(sweep._csv_rows(results.Sweep(key="size", runs=[])))
    assert set(listed["Operator"]) - set(listed["Profile columns"]) == set(profile_report._CSV_COLUMNS)


def test_the_verdicts_exit_statuses():
    rows = re.findall(r"^\| (\d) \| (\w+) \|", prose(ROOT / "docs" / "check.md"), re.M)
    assert {verdict: int(status) for status, verdict in rows} == check.EXIT_STATUS


def test_the_length_of_a_reason_and_the_address_of_the_metrics():
    assert f"at most {brief._LONGEST_REASON} ASCII" in prose(ROOT / "docs" / "check.md")
    assert f"http://{serve.DEFAULT_HOST}:{serve.DEFAULT_PORT}/metrics" in prose(REFERENCE / "metrics.md")


def exported_metrics():
    """Reads the names from the exporter's source, since no one node has every series."""
    names = {metric.series for metric in METRICS.values()}
    with open(prometheus.__file__) as source:
        for node in ast.walk(ast.parse(source.read())):
            match node:
                case ast.Call(func=ast.Name(id="Series"), args=[ast.Constant(value=name), *_]):
                    names.add(name)
                case ast.Assign(targets=[ast.Name(id="gauges")], value=ast.Tuple(elts=gauges)):
                    names.update(f"server_{gauge.elts[0].value}" for gauge in gauges)
    return names


def test_metrics():
    listed = [name.partition("{")[0] for names in labelled_lists("metrics.md").values() for name in names]
    assert sorted(listed) == sorted(exported_metrics())


def test_rules_tests_and_diagnoses():
    named = [rule.name for rule in rules() if hasattr(rule, "name")]  # the one without a name judges the trials
    assert sorted(listed_names(section("rules.md", "What the check reads"))) == sorted(named)
    assert listed_names(section("rules.md", "What the check runs")) == list(TRIALS)
    assert set(listed_names(section("rules.md", "The diagnosis"))) == set(diagnosis.KINDS)


def test_bounds_and_kinds_of_event():
    assert set(listed_names(section("numbers.md", "What binds"))) == set(BOUNDS)
    assert set(listed_names(section("formats.md", "Recordings"))) <= ev.KINDS


def test_workloads_parameters():
    rows = re.findall(r"^\| `(\w+)` \|(.*)", prose(REFERENCE / "workloads.md"), re.M)
    expected = {name: [param.name for param in WORKLOADS[name].params] for name in OFFERED if name != "custom"}
    assert {name: code_spans(params) for name, params in rows} == expected


def test_config_sections_and_keys():
    assert set(code_spans(section("config.md", "Your own GPU"))) == set(GpuSpec.__struct_fields__)
    assert set(code_spans(section("config.md", "Your own model"))) == set(ModelSpec.__struct_fields__)
    sections = re.findall(r"^\[(\w+)[^]]*\]$|`\[(\w+)\]`", (REFERENCE / "config.md").read_text(), re.M)
    assert {"".join(each) for each in sections} == set(Config.__struct_fields__)


def test_the_settings_that_pages_name_are_in_config_toml(tmp_path):
    defaults = (ROOT / "config.toml").read_text()
    for page in PAGES:
        for span in code_spans(prose(page)):
            if named := re.fullmatch(r"(?:display|run|remote|check)\.(?!py$)(\w+)|(expect_\w+|\w+_floor)", span):
                assert re.search(f"^{named[1] or named[2]} =", defaults, re.M), span
        for block in blocks(page, "toml"):
            (tmp_path / "config.toml").write_text(block)
            load_config(tmp_path / "config.toml")
