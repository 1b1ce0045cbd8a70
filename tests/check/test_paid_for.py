"""A real H100's check, made worse in each way that a tenant can get less than was ordered."""

import gzip

import pytest
from msgspec.structs import replace

from rooftop import events as ev
from rooftop.check.evidence import Evidence
from rooftop.check.judge import judge
from rooftop.check.many_nodes import assemble
from rooftop.check.reports import brief
from rooftop.check.reports.markdown import markdown
from rooftop.check.reports.page import page
from rooftop.check.reports.terminal import terminal_lines
from rooftop.check.results import DeviceReport, Finding, status_for
from rooftop.check.rules.node.ordered_model import expecting_model
from rooftop.hardware import catalogue
from support import DATA, document, rooftop

RECORDING = DATA / "h100" / "check.jsonl.gz"
REAL = [ev.decode(line) for line in gzip.decompress(RECORDING.read_bytes()).splitlines()]
TAGS = {event.run: event.tag for event in REAL if isinstance(event, ev.RunStarted)}
H100 = "NVIDIA H100 80GB HBM3"
CAPPED = {"power_limit_w": 400, "power_w": 399}


def checked(limits, speeds=None, **readings):
    """`speeds` has the share of its speed that each test keeps."""

    def edit(event):
        if isinstance(event, ev.Progress):
            return replace(event, seconds=event.seconds / (speeds or {}).get(TAGS[event.run], 1))
        return replace(event, **readings) if isinstance(event, ev.Sample) else event

    return judge(Evidence.of(map(edit, REAL)), limits)


def test_the_real_gpu_lies_within_each_range_and_under_each_advertised_rate(config):
    report = checked(config.check)
    measurements = report.devices[0].measurements.values()
    assert report.verdict == "pass" and brief.reason(report) is brief.for_provider(report) is None
    assert all(0.999 * each.healthy[0] <= each.value <= 1.001 * each.healthy[1] for each in measurements)
    assert [round(each.advertised) for each in measurements] == [989, 3350, 63, 223]


@pytest.mark.parametrize(
    ("speeds", "readings", "statuses", "words"),
    [
        ({"memory": 0.92, "decode": 0.92, "matmul": 0.92}, {}, {}, ""),
        ({"memory": 0.88, "decode": 0.88}, {}, {"memory": "warn", "decode": "warn"}, "12% under that range"),
        ({"memory": 0.69, "decode": 0.3}, {}, {"memory": "fail", "decode": "fail"}, "31% under that range"),
        (
            {"memory": 0.61, "decode": 0.65},
            {"memory_clock_mhz": 1593},
            {"memory": "fail", "decode": "fail"},
            "Likely cause: its memory clock was 1,593 of 2,619 MHz",
        ),
        ({"memory": 0.5}, {"memory_clock_mhz": 2400}, {"memory": "fail"}, "2,619 MHz, which is too little"),
        ({"matmul": 0.5}, {"memory_clock_mhz": 1593}, {"matmul": "fail"}, "The readings show no cause"),
        ({"matmul": 0.5}, CAPPED, {"power": "warn", "matmul": "warn"}, "matmul is 50% under the healthy range"),
        ({"matmul": 0.2}, CAPPED, {"power": "warn", "matmul": "fail"}, "too little to account"),
        ({"matmul": 0.97}, {"power_limit_w": 650, "power_w": 649}, {}, ""),
        ({"transfer": 0.5}, {"pcie_width": 8}, {"pcie": "warn"}, "costs 50% of its bandwidth to the host"),
    ],
)
def test_a_worse_gpu_does_not_pass(config, speeds, readings, statuses, words):
    problems = checked(config.check, speeds, **readings).problems
    assert {each.check: each.status for each in problems} == statuses
    assert words in " ".join(each.message for each in problems)
    assert all("provider" in each.remedy for each in problems if each.status == "warn" and readings)


def test_an_owner_can_name_the_limit_and_the_link_that_are_meant(config):
    limits = replace(config.check, expect_power_limit_w=400, expect_pcie_width=8, matmul_floor=0.3)
    assert checked(limits, {"matmul": 0.5}, pcie_width=8, **CAPPED).verdict == "pass"
    (lower,) = checked(limits, power_limit_w=300, power_w=299).problems
    assert "The config expects 400 W" in lower.message


def test_every_format_has_the_three_figures_their_sources_and_the_paragraph(config):
    report = checked(config.check, {"memory": 0.69})
    terminal = " ".join(line.text for line in terminal_lines(report, 79))
    for shown in (terminal, markdown(report), page(report, {}).replace("&#39;", "'")):
        for words in ("2,137", "3,097", "3,350", "No GPU gets the advertised rates", "runs torch's kernels"):
            assert words in shown
        assert "matmul, memory and decode from rooftop's own kernels" in shown and "from nvbandwidth" in shown
        assert "GPU 0: PCI 0000:00:06.0, GPU-0000" in shown


def test_the_reason_and_the_paragraph_stay_short_and_hold_no_command_line(config):
    findings = [Finding("ecc", index, "fail", f'"{index}"\n° ' + "errors " * 20) for index in range(8)]
    findings += [Finding("processes", 0, "warn", "Process 7 (ann: train.py --key secret) is on it.")]
    findings += [Finding(f"rule{number}", None, "warn", "Odd.") for number in range(20)]
    report = checked(config.check).with_findings(findings)
    reason, paragraph = brief.reason(report), brief.for_provider(report)
    assert reason.startswith("rooftop fail: GPU 0 ecc: 0") and reason.endswith("... (and 2 more)")
    assert len(reason) <= 160 and reason.isascii() and reason.isprintable() and '"' not in reason
    assert len(paragraph) < 800 and "Another program" in paragraph and "secret" not in paragraph


def test_the_brief_leaves_out_what_a_failure_kept_from_running(config):
    findings = [Finding(name, 0, "skipped", f"No {name}.", required=True) for name in ("memory", "pattern", "decode")]
    stopped = checked(config.check, **CAPPED, speeds={"matmul": 0.5}).with_findings(findings)
    assert "No memory" in brief.for_provider(stopped)
    paragraph = brief.for_provider(stopped.with_findings([Finding("responding", 0, "fail", "Lost.")]))
    assert "Lost." in paragraph and "400 W" in paragraph and "No memory" not in paragraph


def test_tests_that_could_not_run_are_not_the_providers_fault(config):
    findings = [
        Finding(name, 0, "skipped", "torch is a CPU-only build.", required=True) for name in ("matmul", "decode")
    ]
    report = checked(config.check).with_findings(findings)
    assert report.verdict == "unknown" and brief.for_provider(report) is None


def test_the_expected_model_is_judged_on_each_node(config):
    sound = checked(config.check)
    gpu = sound.devices[0]
    nodes = {
        "sound": [gpu],
        "variant": [replace(gpu, name="NVIDIA H100 PCIe", uuid="1")],
        "unread": [replace(gpu, name=ev.UNREADABLE_NAME, uuid="2")],
        "sliced": [replace(gpu, uuid="3"), DeviceReport(0, "0/1", "gpu", "MIG 1g.10gb")],
    }
    reports = [replace(sound, host=host, devices=devices) for host, devices in nodes.items()]
    report = expecting_model(assemble("all", reports, list(nodes), config.check), H100)
    assert [node.devices[0].checks["model"] for node in report.nodes] == ["pass", "fail", "unknown", "warn"]
    assert report.verdict == "fail" and brief.reason(report).startswith("rooftop fail: variant GPU 0 model")


@pytest.mark.parametrize(
    ("card", "mib", "ordered", "verdict"),
    [
        ("5060 Ti", 16311, "5060ti", "pass"),
        ("5060 Ti", 8151, "5060ti", "fail"),
        ("5060 Ti", 8151, "rtx-5060-ti-8gb", "pass"),
        ("4060 Ti", 16380, "rtx-4060-ti-16gb", "pass"),
        ("4060 Ti", 8188, "rtx-4060-ti-16gb", "fail"),
        ("3060 Ti", 8192, "rtx-3060-ti-gddr6x", "pass"),
    ],
)
def test_cards_of_one_name_are_told_apart_by_their_memory(config, card, mib, ordered, verdict):
    sound = checked(config.check)
    gpu = replace(sound.devices[0], name=f"NVIDIA GeForce RTX {card}", memory_total_bytes=mib * 2**20)
    assert expecting_model(replace(sound, devices=[gpu]), catalogue.find(ordered, config)).verdict == verdict


def test_the_command_takes_a_models_short_name():
    assert document("check", "--replay", RECORDING, "--expect-model", "H100 SXM", status=0)["reason"] is None
    report = document("check", "--passive", "--expect-model", "h100-sxm", node="h100-pcie-x2", status=2)
    assert report["reason"] == f"rooftop fail: GPU 0-1 model: Its model is NVIDIA H100 PCIe, and {H100} is expected."
    assert "No GPU is called" in rooftop("check", "--expect-model", "h1000", status=3).stderr


def test_a_verdict_milder_than_fail_on_exits_0():
    verdicts = ("pass", "warn", "unknown", "fail")
    assert [[status_for(verdict, fail_on) for verdict in verdicts] for fail_on in verdicts[1:]] == [
        [0, 1, 3, 2],
        [0, 0, 3, 2],
        [0, 0, 0, 2],
    ]
    assert document("compare", "none.json", "--fail-on", "fail", status=0)["verdict"] == "unknown"
