"""The host's faults, each planted in a pretend host's files, read as a check reads them, and judged."""

import gzip
import os
import shutil
import subprocess
import sys
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from rooftop import events as ev
from rooftop.check.evidence import Evidence
from rooftop.check.judge import judge
from rooftop.check.probes import host as probe
from rooftop.check.probes import kernel_log, pci
from rooftop.check.rules.base import Context
from rooftop.check.rules.host.base import HostRule
from rooftop.check.rules.registry import rules
from rooftop.telemetry import rdma
from support import DATA, STAND, document, rooftop

RECORDED = [ev.decode(line) for line in gzip.decompress((DATA / "recording-1.jsonl.gz").read_bytes()).splitlines()]
HEADER, DEVICE = (next(each for each in RECORDED if isinstance(each, kind)) for kind in (ev.Header, ev.Device))
PORT = "sys/class/infiniband/mlx5_4/ports/1"
BRIDGE = "sys/devices/pci0000:00/0000:00:04.0"  # above GPU 3
GPU = f"{BRIDGE}/0000:1b:00.0"
XID = "4,9,82800000000,-;NVRM: Xid (PCI:0000:1b:00): "  # two hours ago
SXID = "3,9,82800000000,-;nvidia-nvswitch0: SXid (PCI:0000:05:00.0): "
DOWN = {f"{PORT}/state": "1: DOWN", f"{PORT}/phys_state": "2: Polling"}
DISABLED = DOWN | {f"{PORT}/phys_state": "3: Disabled"}
LOG = "4,9,82800000000,-;"
LOST = (
    "NVRM: The NVIDIA GPU 0000:1f:00.0",
    "NVRM: (PCI ID: 10de:2330) installed in this system has",
    "NVRM: fallen off the bus and is not responding to commands.",
)
KERNEL = "proc/sys/kernel/osrelease"
CLOSED_DRIVER = {"proc/driver/nvidia/version": "NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.104.05"}


def bridge_config(acs_control, port_type=6):
    config = bytearray(4096)
    config[0x34], config[0x40], config[0x42] = 0x40, 0x10, port_type << 4
    config[0x100:0x104] = (0x148 << 20 | 1).to_bytes(4, "little")
    config[0x148], config[0x14E] = 0x0D, acs_control
    return bytes(config)


def plant(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        else:
            with path.open("ab" if name == "dev/kmsg" else "wb") as file:
                file.write(content if isinstance(content, bytes) else f"{content}\n".encode())


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    root = tmp_path_factory.mktemp("host")
    subprocess.run([sys.executable, STAND / "make-host", root], check=True)
    return root


@pytest.fixture
def root(healthy, tmp_path):
    subprocess.run(["cp", "-a", healthy, tmp_path / "host"], check=True)
    return tmp_path / "host"


def read(root, **fields):
    """Whatever container or job the tests themselves run in."""
    return replace(probe.HostReader(root).result(30), **{"gpus_limited_by": None} | fields)


def evidence(*reads, gpus=range(8), gpu_count=8, more=()):
    devices = [
        replace(DEVICE, dev=str(index), index=index, pci_address=f"0000:{0x18 + index:02x}:00.0") for index in gpus
    ]
    began = ev.CheckBegan(tuple(each.dev for each in devices), (), gpu_count, t=DEVICE.t)
    return Evidence.of([HEADER, *devices, began, *reads, *more, ev.CheckEnded(t=DEVICE.t)])


@pytest.fixture
def findings(config):
    def of(*reads, baseline=None, expect_ports=0, **node):
        context = Context.of(evidence(*reads, **node), replace(config.check, expect_ports=expect_ports), baseline)
        return [finding for rule in rules() if isinstance(rule, HostRule) for finding in rule(context)]

    return of


def problems(findings):
    return [each for each in findings if each.verdict != "pass"]


def only(findings, check, index, status, words):
    (finding,) = problems(findings)
    assert (finding.check, finding.index, finding.status) == (check, index, status)
    assert words in finding.message and finding.remedy
    assert not any(each.check == check and each.status == "pass" for each in findings)


def said(findings, check):
    return " ".join(f"{each.status}: {each.message} {each.remedy}" for each in findings if each.check == check)


def test_a_healthy_host_passes_all_but_acs_which_needs_root(healthy, findings):
    found = findings(read(healthy))
    assert {each.check: each.status for each in found} == {
        **dict.fromkeys(("pci_bus", "kernel_log", "pcie_path", "pcie_errors", "host_ecc"), "pass"),
        "infiniband": "pass",
        "gpudirect": "pass",
        "acs": "skipped",
    }
    assert "as root" in said(found, "acs") and not problems(found)
    assert "8× InfiniBand at 400 Gb/s, 1× RoCE at 200 Gb/s" in said(found, "infiniband")
    assert "did not grow" not in said(found, "infiniband")  # one reading can't tell


FAULTS = [
    (DOWN, "infiniband", None, "fail", "mlx5_4 has no link (DOWN, Polling)"),
    ({f"{PORT}/state": "2: INIT"}, "infiniband", None, "fail", "no subnet manager"),
    ({f"{PORT}/state": None}, "infiniband", None, "skipped", "state of port mlx5_4 can't be read"),
    ({f"{PORT}/rate": "100 Gb/sec (1X NDR)"}, "infiniband", None, "fail", "100 Gb/s, against 400 Gb/s on 7"),
    (DOWN | {"sys/class/infiniband/mlx5_4/board_id": "STORAGE"}, "infiniband", None, "warn", "no link"),
    ({"dev/kmsg": XID + "79, GPU has fallen off the bus."}, "kernel_log", 3, "fail", "Xid 79, logged 2 hours ago"),
    ({"dev/kmsg": XID.replace("00)", "00 GPU-I:02)") + "94, pid=4"}, "kernel_log", 3, "warn", "Xid 94"),
    ({"dev/kmsg": XID.replace("00)", "00 GPU-I:01 GPU-CI:00)") + "48, x"}, "kernel_log", 3, "fail", "Xid 48"),
    ({"dev/kmsg": LOG + "NVRM: GPU at 0000:1b:00.0 has fallen off the bus."}, "kernel_log", 3, "fail", "An error,"),
    ({"dev/kmsg": LOG + "NVRM: GPU 0000:1b:00.0: GPU has fallen off the bus."}, "kernel_log", 3, "fail", "fell off"),
    ({"dev/kmsg": XID + "154, from 0x0 (None) to 0x5 (Recover IMEX Domain)"}, "kernel_log", 3, "warn", "Xid 154"),
    (DISABLED, "infiniband", None, "warn", "only 7 of the 8 ports of its model are up, for 8 GPUs"),
    ({KERNEL: "5.4.0-216-generic"}, "gpudirect", None, "warn", "5.4.0-216-generic has no dma-buf"),
    ({"dev/kmsg": XID + "149, NETIR Fatal XC0 i0 Link 02"}, "kernel_log", 3, "fail", "Xid 149"),
    ({"dev/kmsg": XID.replace("1b", "9b") + "79, x"}, "kernel_log", None, "fail", "the GPU at 0000:9b:00"),
    ({"dev/kmsg": f"{SXID}20034, Fatal, Link 3\n{SXID}20034, Data {{0}}"}, "kernel_log", None, "fail", "SXid 20034"),
    ({f"{BRIDGE}/current_link_width": 4}, "pcie_path", 3, "warn", "runs at Gen5 x4, against Gen5 x16"),
    ({f"{BRIDGE}/current_link_speed": "8.0 GT/s PCIe"}, "pcie_path", 3, "warn", "Gen3 x16"),
    ({f"{BRIDGE}/current_link_speed": "Unknown"}, "pcie_path", 3, "skipped", "though it does for its peers"),
    ({f"{GPU}/aer_dev_fatal": "DLP 2\nTOTAL_ERR_FATAL 2"}, "pcie_errors", 3, "fail", "2 fatal PCIe errors"),
    ({f"{BRIDGE}/aer_dev_fatal": "TOTAL_ERR_FATAL 1"}, "pcie_errors", 3, "fail", "bridge 0000:00:04.0"),
    ({"sys/devices/system/edac/mc/mc1/ue_count": 3}, "host_ecc", None, "fail", "3 uncorrectable errors"),
    (CLOSED_DRIVER, "gpudirect", None, "warn", "no GPUDirect RDMA"),
    ({f"{BRIDGE}/config": bridge_config(0x1D)}, "acs", None, "warn", "1 PCIe bridge (0000:00:04.0)"),
    ({"sys/bus/pci/devices/0000:40:00.0/class": "0x020700"}, "infiniband", None, "warn", "InfiniBand at 0000:40"),
]


@pytest.mark.parametrize(("files", "check", "index", "status", "words"), FAULTS, ids=[each[-1] for each in FAULTS])
def test_a_fault_is_named_alone(root, findings, files, check, index, status, words):
    plant(root, files)
    only(findings(read(root)), check, index, status, words)


HARMLESS = [
    ({"sys/class/infiniband": None} | CLOSED_DRIVER, "infiniband", "info: No InfiniBand"),
    (DISABLED | {"sys/class/infiniband/mlx5_4/board_id": "STORAGE"}, "infiniband", "Not in use: mlx5_4"),
    ({KERNEL: "5.4.0", "sys/module/nvidia_peermem/refcnt": 0}, "gpudirect", "pass: The peer"),
    ({KERNEL: "5.12.0"}, "gpudirect", "pass: The driver"),
    ({KERNEL: "4.18.0-553.el8_10.x86_64"}, "gpudirect", "skipped: nvidia_peermem"),
    (DOWN | {"sys/class/infiniband/mlx5_4/device/physfn/infiniband/mlx5_0/x": ""}, "infiniband", "7× InfiniBand"),
    ({f"{PORT}/counters/link_downed": 255}, "infiniband", "full at 255"),
    ({f"{PORT}/rate": "200 Gb/sec", f"{PORT}/sm_lid": "0x7"}, "infiniband", "1× InfiniBand at 200"),
    ({"sys/class/infiniband/mlx5_4/fw_ver": "28.39.1002"}, "infiniband", "28.39.1002, 28.41.1000"),
    ({"dev/kmsg": f"{XID}13, name=Fatal, x\n{XID}31, y\n{XID}43, z"}, "kernel_log", "a program's fault"),
    ({"dev/kmsg": f"{XID}69, x\n{XID}137, y\n{XID}106, z"}, "kernel_log", "info: Xid 137"),
    ({"dev/kmsg": XID + "145, RLW Nonfatal XC0"}, "kernel_log", "info: Xid 145"),
    ({"dev/kmsg": f"{SXID}12028, Non-fatal, x\n{SXID}12028, Severity 0"}, "kernel_log", "info: The NVSwitch"),
    ({"dev/kmsg": f"{XID}154, from 0x0 to 0x1\n{XID.replace('828', '829')}154, to 0x0"}, "kernel_log", "no action"),
    ({"dev/kmsg": '5,9,9,-;audit: exe="/tmp/Xid (PCI:0000:1b:00): 79"'}, "kernel_log", "pass"),
    ({"dev/kmsg": None}, "kernel_log", "skipped: Cannot read"),
    ({f"{each}/current_link_speed": "2.5 GT/s PCIe" for each in (GPU, BRIDGE)}, "pcie_path", "pass"),
    ({f"{BRIDGE}/current_link_width": 1, "proc/cpuinfo": "flags : hypervisor"}, "pcie_path", "virtual machine"),
    ({f"{BRIDGE[:-3]}{n}.0/current_link_width": 8 for n in range(1, 9)}, "pcie_path", "narrows to Gen5 x8"),
    ({f"{GPU}/aer_dev_nonfatal": "TOTAL_ERR_NONFATAL 4"}, "pcie_errors", "4 non-fatal"),
    ({"sys/devices/system/edac/mc/mc0/ce_count": 12}, "host_ecc", "0 uncorrectable errors, 12 corrected"),
    ({"sys/devices/system/edac": None}, "host_ecc", "EDAC driver"),
    (CLOSED_DRIVER | {"sys/module/nvidia_peermem/refcnt": 0}, "gpudirect", "pass"),
    ({f"{BRIDGE[:-3]}{n}.0/config": bridge_config(0x1D, port_type=4) for n in range(1, 9)}, "acs", "pass"),
    ({"sys/bus": None}, "pci_bus", "--root"),
]


@pytest.mark.parametrize(("files", "check", "words"), HARMLESS, ids=[f"{each[1]} {each[2]}" for each in HARMLESS])
def test_what_is_no_fault_is_still_said(root, findings, files, check, words):
    plant(root, files)
    found = findings(read(root))
    assert not problems(found) and words in said(found, check)


DURING = [
    ({f"{PORT}/counters/link_downed": 1}, "infiniband", None, "fail", "1 link failure during"),
    ({f"{PORT}/counters/symbol_error": 70}, "infiniband", None, "warn", "70 symbol errors during"),
    (DISABLED, "infiniband", None, "fail", "went down during"),
    ({f"{PORT}/rate": "200 Gb/sec"}, "infiniband", None, "fail", "fell from 400 to 200"),
    ({"sys/class/infiniband/mlx5_4": None}, "infiniband", None, "fail", "mlx5_4 disappeared"),
    ({"dev/kmsg": XID + "31, MMU Fault"}, "kernel_log", 3, "warn", "logged during the check"),
    ({f"{GPU}/aer_dev_nonfatal": "TOTAL_ERR_NONFATAL 4"}, "pcie_errors", 3, "warn", "during the check"),
]


@pytest.mark.parametrize(("files", "check", "index", "status", "words"), DURING, ids=[each[-1] for each in DURING])
def test_a_fault_that_comes_during_the_check(root, findings, files, check, index, status, words):
    first = read(root)
    plant(root, files)
    only(findings(first, read(root)), check, index, status, words)


def test_an_xid_counts_once_and_is_not_lost_with_the_logs_oldest_lines(root, findings):
    quiet = read(root)
    plant(root, {"dev/kmsg": XID + "48, DBE"})
    loud = read(root)
    assert not problems(findings(quiet, loud, more=[ev.Xid("3", 48, t=DEVICE.t)]))  # the rule on NVML's events has it
    only(findings(loud, quiet), "kernel_log", 3, "fail", "Xid 48")


@pytest.mark.parametrize("between", ["\\x0a", f"\n{LOG}"], ids=["one record", "a record a line"])
def test_a_gpu_that_was_lost_at_boot_fails_by_its_address(root, findings, between):
    plant(root, {"dev/kmsg": LOG + between.join(LOST), "sys/bus/pci/devices/0000:1f:00.0/class": "0xffffff"})
    only(findings(read(root), gpus=range(7), gpu_count=7), "kernel_log", None, "fail", "the GPU at 0000:1f:00,")


def test_the_journal_shows_a_lost_gpu_too_and_a_loss_with_its_xid_counts_once(tmp_path, monkeypatch):
    lines = [
        "\n                    ".join(LOST),
        "NVRM: Xid (PCI:0000:1b:00): 79, GPU has fallen off the bus.",
        "NVRM: GPU 0000:1b:00.0: GPU has fallen off the bus.",
    ]
    journal = "".join(f"[    5.000000] node kernel: {line}\n" for line in lines)
    plant(tmp_path, {"journalctl": f"#!/bin/sh\nprintf %s '{journal}'"})
    (tmp_path / "journalctl").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(kernel_log, "_JOURNAL_TIMEOUT", 60)
    errors = kernel_log.summarize(kernel_log._journal_records()).errors
    assert [(each.address, each.code, each.times) for each in errors] == [("0000:1f:00", 79, 1), ("0000:1b:00", 79, 1)]


@pytest.mark.parametrize(
    ("up", "disabled", "gpus", "warnings"),
    [(6, 2, 8, 2), (4, 4, 8, 4), (3, 1, 8, 1), (1, 1, 2, 1), (8, 2, 8, 0), (1, 1, 8, 0), (0, 8, 8, 0), (4, 4, 4, 0)],
)
def test_a_disabled_roce_port_warns_only_where_the_gpus_lack_it(healthy, findings, up, disabled, gpus, warnings):
    states = [("ACTIVE", "LinkUp")] * up + [("DOWN", "Disabled")] * disabled
    adapters = tuple(
        ev.Adapter(f"mlx5_{number}", "28.40.1000", ports=(ev.Port(1, *state, "Ethernet", 400),))
        for number, state in enumerate(states)
    )
    host = replace(read(healthy), adapters=adapters, pci=())
    found = problems(findings(host, gpus=range(gpus), gpu_count=gpus))
    assert [(each.check, each.status) for each in found] == [("infiniband", "warn")] * warnings
    assert not problems(findings(host, gpus=range(gpus), gpu_count=gpus, expect_ports=up))
    old_kernel = said(findings(replace(host, kernel="5.4.0")), "gpudirect")
    assert old_kernel.startswith("warn") == (up >= 4)


def test_each_gpu_has_its_own_account_of_the_hosts_rules(root, config):
    def account(*reads):
        devices = judge(evidence(*reads), config.check).devices
        return [
            [devices[index].checks[rule] for rule in ("kernel_log", "pcie_path", "pcie_errors")] for index in (2, 3)
        ]

    plant(root, {"dev/kmsg": f"{XID}79, x\n{SXID}20034, Fatal", f"{BRIDGE}/current_link_width": 4})
    plant(root, {f"{each}/aer_dev_fatal": None for each in (GPU, BRIDGE)})
    assert account(read(root)) == [["pass", "pass", "pass"], ["fail", "warn", "n/a"]]
    plant(root, {"dev/kmsg": None, f"{BRIDGE}/current_link_speed": "Unknown"})
    assert account(read(root)) == [["n/a", "pass", "pass"], ["n/a", "unknown", "n/a"]]
    assert account() == [["n/a"] * 3] * 2


def test_a_gpu_that_nvml_lacks(healthy, findings):
    host, seven = read(healthy), {"gpus": range(7), "gpu_count": 7}
    only(findings(host, **seven), "pci_bus", None, "fail", "8 NVIDIA GPUs, and NVML has 7. NVML lacks 0000:1f:00.0")
    in_job = findings(replace(host, gpus_limited_by="job"), **seven)
    assert not problems(in_job) and "this job can see 7" in said(in_job, "pci_bus")

    def last_gpu(**fields):
        return findings(replace(host, pci=(*host.pci[:7], replace(host.pci[7], **fields))), **seven)

    assert not problems(last_gpu(driver="vfio-pci"))
    only(last_gpu(model="0x128b"), "pci_bus", None, "warn", "a different model")


def test_the_faults_of_a_gpu_that_was_left_out_do_not_fail_the_others(root, findings):
    plant(root, {"dev/kmsg": XID + "79, x", f"{GPU}/aer_dev_fatal": "TOTAL_ERR_FATAL 1"})
    found = findings(read(root), gpus=[0])
    assert not problems(found) and "not part of this check" in said(found, "kernel_log")


def test_a_switchs_slow_uplink_is_found_above_an_idle_gpu(healthy, findings):
    def behind_switch(path, index):
        idle = {"gt_per_s": 2.5} if index < 4 else {}
        uplink = replace(path.bridges[0], address=f"0000:50:0{index}.0", width=8 if index == 3 else 16)
        return replace(path, device=replace(path.device, **idle), bridges=(uplink, replace(path.bridges[0], **idle)))

    host = read(healthy)
    host = replace(host, pci=tuple(behind_switch(path, index) for index, path in enumerate(host.pci)))
    only(findings(host), "pcie_path", 3, "warn", "0000:50:03.0 above this GPU runs at Gen5 x8")


def test_ports_are_counted_against_the_config_and_the_baseline(root, findings, config):
    baseline = judge(evidence(read(root)), config.check)
    plant(root, DOWN)
    assert not problems(findings(read(root), expect_ports=8))
    plant(root, {"sys/class/infiniband/mlx5_4": None})
    only(findings(read(root), expect_ports=9), "infiniband", None, "fail", "8 active ports found, and 9 expected")
    only(findings(read(root), baseline=baseline), "infiniband", None, "fail", "the baseline has 9")


def test_an_adapter_that_never_answers_is_no_pass(healthy, findings, monkeypatch):
    first, release = read(healthy), threading.Event()
    monkeypatch.setattr(rdma, "read_adapters", lambda root: release.wait())
    stuck = probe.HostReader(healthy).result(0)
    release.set()
    last = replace(first, adapters=(), unread=tuple(each for each in stuck.unread if each.part == "adapters"))
    only(findings(first, last), "infiniband", None, "skipped", "did not finish in time")


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, None),
        ({"NVIDIA_VISIBLE_DEVICES": "0,1"}, "container"),
        ({"NVIDIA_VISIBLE_DEVICES": "all"}, None),
        ({"SLURM_JOB_ID": "7", "SLURM_GPUS_ON_NODE": "2"}, "job"),
        ({"SLURM_JOB_ID": "7", "SLURM_GPUS_ON_NODE": "8"}, None),
    ],
)
def test_what_keeps_a_process_from_gpus(tmp_path, monkeypatch, variables, expected):
    monkeypatch.setattr(os, "environ", variables)
    assert probe.gpus_limited_by(8, tmp_path) == expected


@given(st.binary(max_size=300), st.text())
def test_any_configuration_space_and_any_log_line_can_be_read(config, text):
    assert pci.acs_redirects(config * 14) in (None, False, True)
    (error,) = kernel_log.summarize([kernel_log.Record(1, f"NVRM: Xid (PCI:0000:1b:00): 79, {text}")]).errors
    assert error.code == 79 and "\x1b" not in error.last_line


def test_traffic_is_summed_over_the_active_ports(root):
    now = [0]
    meter = rdma.TrafficMeter(root, lambda: now[0])
    assert meter.sample().traffic[0].tx_gb_per_s is None
    now[0] = 2
    plant(root, {f"{PORT}/counters/port_xmit_data": 20 * 10**9, f"{PORT}/counters/port_rcv_data": 5 * 10**9})
    assert meter.sample().traffic[0] == ev.RdmaTraffic("InfiniBand", 8, 40, 10, 400)
    now[0] = 4
    plant(root, {f"{PORT}/counters/port_xmit_data": 0})  # someone cleared it
    assert meter.sample().traffic[0] == ev.RdmaTraffic("InfiniBand", 8, None, 0, 400)


def test_an_efa_adapters_traffic_comes_from_its_own_counters(tmp_path):
    port, now = "sys/class/infiniband/rdmap79s0/ports/1", [0]
    plant(tmp_path, {f"{port}/state": "4: ACTIVE", f"{port}/rate": "100 Gb/sec (4X EDR)"})
    plant(tmp_path, {f"{port}/hw_counters/tx_bytes": 10**12, f"{port}/hw_counters/rx_bytes": 0})
    meter = rdma.TrafficMeter(tmp_path, lambda: now[0])
    meter.sample()
    now[0] = 2
    plant(tmp_path, {f"{port}/hw_counters/tx_bytes": 10**12 + 20 * 10**9, f"{port}/hw_counters/rx_bytes": 10**9})
    assert meter.sample().traffic == (ev.RdmaTraffic("Unknown", 1, 10, 0.5, 12.5),)


def test_the_command_reads_the_host_under_root_and_its_recording_is_judged_alike(root, tmp_path):
    plant(root, DOWN | {"dev/kmsg": XID + "79, \x1b[2J<b>", "proc/sys/kernel/osrelease": "6.8.0-test"})
    recording = tmp_path / "check.jsonl"
    report = document("check", "--passive", "--root", root, "--record", recording, node="h100x8", status=2)
    failed = [each for each in report["findings"] if each["status"] == "fail"]
    assert [(each["check"], each["index"]) for each in failed] == [("kernel_log", 3), ("infiniband", None)]
    assert "\x1b" not in failed[0]["message"] and report["kernel"] == "6.8.0-test"
    assert [each["firmware"] for each in report["adapters"]] == ["28.41.1000"] * 8 + ["32.38.3056"]
    assert document("check", "--replay", recording, status=2)["findings"] == report["findings"]


def test_a_root_that_holds_no_host_is_refused(tmp_path):
    assert "has no folder sys" in rooftop("check", "--passive", "--root", tmp_path, status=3).stderr
