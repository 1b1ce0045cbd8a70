"""A report as the terminal and the page show it."""

from msgspec.structs import replace

from rooftop.check.reports.page import page
from rooftop.check.reports.terminal import terminal_lines
from rooftop.check.results import DeviceReport, Finding, Measurement, Report

EMPTY = Report(host="node", verdict="pass", findings=[])


def gpu(index, tflops):
    return DeviceReport(index, str(index), "gpu", "B200", None, {"matmul_tflops": Measurement(tflops, "TFLOPS", "")})


def test_of_many_gpus_the_terminal_keeps_the_slowest_even_if_all_print_alike():
    devices = [gpu(index, 1200.4 - index / 100) for index in range(16)]
    lines = [line.text for line in terminal_lines(replace(EMPTY, devices=devices), 80)]
    assert [line.split() for line in lines if line.startswith("GPU")] == [
        ["GPU", str(n), "1,200"] for n in range(8, 16)
    ]
    assert "and 8 more: use --report to list them all" in lines


def test_the_page_escapes_every_field_and_drops_control_characters():
    odd = '<i title="x">\x1b\u202e'
    device = DeviceReport(0, odd, "gpu", odd, odd, {"matmul_tflops": Measurement(1, odd, odd)})
    findings = [Finding(odd, 0, status, odd, odd, odd) for status in ("fail", "pass")]
    html = page(replace(EMPTY, host=odd, driver=odd, findings=findings, devices=[device]), {})
    assert "&lt;i title=&#34;x&#34;&gt;??" in html
    assert "<i " not in html and "\x1b" not in html and "\u202e" not in html
    assert '<span class="tag fail">FAIL</span>' in html and ">1.00<" in html
