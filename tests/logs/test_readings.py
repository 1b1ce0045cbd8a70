"""Logs of nvidia-smi and dcgmi, as people save them."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rooftop import events as ev
from rooftop.common.errors import Failure
from rooftop.logs.numbering import UnknownGpuCount
from rooftop.logs.opening import open_log
from rooftop.logs.readings import Options
from rooftop.state.store import Store
from rooftop.views.summary import summarise
from support import ROOT, dashboard, document

T = 1_750_000_000
REAL_LOGS = ROOT.parent / "shared/data/logs"


class Replay:
    def __init__(self, log):
        self.store = Store()
        summary = summarise(log.events(), self.store)
        self.seconds, self.gpus, self.skipped = summary.seconds, summary.devices, log.skipped
        self.notes = " ".join(log.notes)

    def means(self, key="power_w"):
        return [gpu.readings[key].mean for gpu in self.gpus]


@pytest.fixture
def replay(config, tmp_path):
    def run(*lines, **options):
        (tmp_path / "log").write_text("\n".join(lines) + "\n")
        return Replay(open_log(tmp_path / "log", config, Options(**options)))

    return run


@pytest.mark.parametrize(
    ("heading", "first", "step"),
    [("timestamp", T, 10), ("timestamp", T * 1000, 10_000), ("time", T + 0.25, 10), ("time", 0, 10),
     ("elapsed_ms", 500, 10_000), ("time", 9990.5, 10), ("time", 12000.5, 10), ("timestamp", 45123.25, 10)],
)  # fmt: skip
def test_times_that_are_numbers(replay, heading, first, step):
    found = replay(f"{heading},power.draw", *(f"{first + row * step},{100 * (row + 1)}" for row in range(3)))
    assert (found.seconds, found.means(), found.gpus[0].energy_j) == (20, [200], 4000)


@pytest.mark.parametrize("place", [0, 1, 2, 3])
@pytest.mark.parametrize("zeros", ["\0" * 2000 + "{}", "\0" * 2000 + "\n{}", "{}" + "\0" * 2000], ids=range(3))
def test_zero_bytes_from_a_crash_cost_no_row(replay, place, zeros):
    lines = ["timestamp,power.draw", f"{T},100", f"{T + 10},200", f"{T + 20},300"]
    lines[place] = zeros.format(lines[place])
    found = replay(*lines)
    assert (found.means(), found.gpus[0].samples, found.skipped) == ([200], 3, 0)


def test_a_row_that_a_crash_cut_is_skipped_and_the_next_is_kept(replay):
    found = replay("timestamp,power.draw", f"{T},100", f"{T + 10},20" + "\0" * 2000 + f"{T + 20},300")
    assert (found.means(), found.gpus[0].samples, found.skipped) == ([200], 2, 1)


@pytest.mark.parametrize("header", ["timestamp,gpu,watts,temp", "Zeit,Karte,Watt,Grad", "time,gpu,temp,pwr"])
def test_the_columns_flag_wins_over_a_header(replay, header):
    lines = "Run 7", header, f"{T},0,100,40", header, f"{T + 1},0,300,50"
    found = replay(*lines, columns="timestamp,index,power.draw,temperature.gpu")
    assert (found.means(), found.means("temperature_c"), found.skipped, found.notes) == ([200], [45], 0, "")


def test_columns_of_the_wrong_count_give_way_to_a_header_that_can_be_read(replay):
    found = replay("timestamp, index, power.draw [W]", f"{T}, 0, 100 W", columns="timestamp,power.draw")
    assert found.means() == [100] and "--columns is not used: it names 2 columns, and the log has 3" in found.notes
    for header in ("Zeit,Karte,Watt", "timestamp,gpu,watts", ""):
        with pytest.raises(Failure, match=r"names 2 columns, and .* has 3"):
            replay(header, f"{T},0,100", columns="timestamp,power.draw")


def test_columns_in_the_wrong_order_do_not_pass_in_silence(replay):
    columns = "timestamp,power.draw,utilization.gpu"
    with pytest.raises(Failure, match="'45 %' is not in its column's unit"):
        replay(f"{T}, 45 %, 70.5 W", columns=columns)
    found = replay("timestamp, utilization.gpu, power.draw", f"{T}, 45, 70", columns=columns)
    assert found.means() == [45] and "headed utilization.gpu is read as power.draw" in found.notes


def test_a_column_in_another_unit_is_left_out(replay):
    found = replay("timestamp,mem,power", f"{T},50 MiB,100 W")
    assert (found.means(), found.means("memory_busy_pct")) == ([100], [None]) and "'50 MiB'" in found.notes


def test_three_decimals_are_told_from_thousands_by_the_rest_of_the_column(replay):
    found = replay("timestamp,power,clocks.sm", f"{T},2.500,1.410", f"{T + 1},45.500,210")
    assert (found.means(), found.means("sm_clock_mhz")) == ([24], [810]) and "dot in '1.410'" in found.notes


@pytest.mark.parametrize(("last", "mean"), [("2", 250.5), ("25.", 250.5), ("100.50", 200.5)])
def test_a_last_row_that_ends_within_its_number_is_skipped(config, tmp_path, last, mean):
    (tmp_path / "log").write_text(f"timestamp,power.draw\n{T},250.50\n{T + 1},250.50\n{T + 2},{last}")
    assert Replay(open_log(tmp_path / "log", config)).means() == [mean]


@pytest.mark.parametrize(
    "rows",
    [
        [(second, gpu) for gpu in (0, 1) for second in range(11)],
        [(second + late, gpu) for second in range(11) for gpu, late in enumerate((0, -0.3))],
    ],
    ids=["sorted by GPU", "a round out of order"],
)
def test_the_order_of_the_gpus_rows_adds_no_time(replay, rows):
    found = replay("timestamp,index,power.draw", *(f"{T + second},{gpu},100" for second, gpu in rows))
    assert (found.seconds, [gpu.energy_j for gpu in found.gpus]) == (10, pytest.approx([1000, 1000]))


def test_a_log_with_the_newest_row_first_is_refused(replay):
    with pytest.raises(Failure, match="run backwards"):
        replay("timestamp,power.draw", *(f"{T - row},100" for row in range(5)))


@pytest.mark.parametrize(
    ("lines", "note"),
    [
        (["timestamp,power.draw", *(f"{T + row % 5},100" for row in range(10))], "times go back"),
        (["timestamp,index,pwr", *(f"{T + row % 9},{row // 9},100" for row in range(18))], "not in order of time"),
        (["timestamp,power.draw", *(f"{T + second},100" for second in (0, 1, 2, 3, 60))], "energy leaves them out"),
        (["timestamp,power.draw,power.draw", f"{T},100,300"], "Only the first column headed power.draw"),
        (["# gpu pid type sm mem command", "0 123 C 80 10 python"], "pmon is one process"),
        (["# gpu pwr pviol", "0 300 12"], "its whole interval counts as throttled"),
        (["timestamp,index,pwr", *(f"{T + n // 2},0,{100 + n}" for n in range(12))], "machine"),
        (["power.draw", "100", "101", "103"], "taken as one GPU's"),
    ],
)
def test_a_result_that_may_mislead_comes_with_a_note(replay, lines, note):
    assert note in replay(*lines).notes


def test_the_long_form_of_nvidia_smi_is_refused_by_name(replay):
    with pytest.raises(Failure, match="nvidia-smi -q"):
        replay("==============NVSMI LOG==============", "GPU Power Readings", "Power Draw : 60.1 W")


def test_columns_that_were_not_understood_are_named(replay):
    notes = replay("timestamp,gpu,watts,temp,gpu [%],ecc.mode.current,power.drw", f"{T},0,100,40,9,Enabled,1").notes
    assert "left out: watts, gpu [%], power.drw." in notes and "power.drw is power.draw" in notes
    with pytest.raises(Failure, match="Not understood: watts"):
        replay("timestamp,watts", f"{T},100")
    with pytest.raises(Failure, match="Not understood: Zeit, Watt"):
        replay("Zeit,Watt", f"{T},100")


def test_a_column_of_words_or_a_stray_zero_byte_costs_no_row(replay):
    found = replay("timestamp,name,power.draw,utilization", f"{T},T\0004,100,high", f"{T + 1},T4,300,low")
    assert found.means() == [200] and "such as 'high'" in found.notes


def test_a_log_that_goes_on_with_other_columns(replay):
    found = replay("timestamp,pwr", f"{T},100", "timestamp,index,temp,pwr", f"{T + 1},0,40,200", f"{T + 2},0,40,300")
    assert (found.means(), found.skipped) == ([200], 0)


def test_a_log_with_no_readable_row_says_why(replay):
    with pytest.raises(Failure, match="line 2, 'noon' is not a time"):
        replay("timestamp,power.draw", "noon,100")


def test_a_heading_can_state_its_unit(replay):
    found = replay("GPU power log", "power.draw [mW],memory_used_gib,temp [F],gpu_util", "250000,1.500,104,250")
    assert (found.means(), found.means("memory_used_bytes")) == ([250], [1.5 * 2**30])
    assert found.means("temperature_c") == [None] and "temp [F]" in found.notes
    assert "Utilisation: impossible readings" in found.notes


@pytest.mark.parametrize(
    ("heading", "cell"),
    [("gpu_index", "{}"), ("GPU ID", "{}"), ("gpu-idx", "{}.0"), ("device", "cuda:{}"), ("GPU #", "GPU {}"),
     ("gpu", "GPU-5a{}f"), ("pci.bus_id", "0000:0{}:00.0"), ("name", "Model {}"), ("hostname", "node{}")],
)  # fmt: skip
def test_a_column_that_tells_gpus_apart(replay, heading, cell):
    rows = (f"{T + row},{cell.format(row % 2)},{100 + row % 2 * 200}" for row in range(6))
    found = replay(f"timestamp,{heading},power.draw", *rows)
    assert (found.means(), found.notes) == ([100, 300], "")


def test_gpu_0_of_two_machines_is_two_gpus(replay):
    rows = [f"{T + 5 * (row // 2)},0,{100 + row % 2 * 200}" for row in range(8)]
    with pytest.raises(Failure, match="several rows for each time"):
        replay("timestamp,index,power.draw", *rows)
    labelled = [f"{row},a{number % 2}" for number, row in enumerate(rows)]
    found = replay("timestamp,index,power.draw,host", *labelled)
    assert ([gpu.host for gpu in found.gpus], found.means()) == (["a0", "a1"], [100, 300])
    found = replay("timestamp,index,power.draw,uuid", *labelled)
    assert found.means() == [100, 300] and "renumbered" in found.notes


@pytest.mark.parametrize("count", [5, 30])
def test_row_numbers_are_not_gpus(replay, count):
    assert replay("index,timestamp,power.draw", *(f"{row},{T + row},100" for row in range(count))).means() == [100]


@pytest.mark.parametrize("missing", [0, 4, 5, 19])
def test_a_missing_row_does_not_swap_unnumbered_gpus(replay, missing):
    rows = [f"{T + row // 2 + row % 2 * 0.004},{100 + row % 2 * 200}" for row in range(20) if row != missing]
    found = replay("timestamp,power.draw", *rows)
    assert found.means() == [100, 300] and "2 at a time" in found.notes


@pytest.mark.parametrize("before", [3, 6, 10])
def test_one_gpu_whose_log_was_restarted_stays_one(replay, before):
    rows = (f"{T + row + (600 if row >= before else 0)},100" for row in range(16))
    assert [gpu.samples for gpu in replay("timestamp,power.draw", *rows).gpus] == [16]


def test_uneven_gaps_within_a_round_do_not_split_it(replay):
    offsets = (0, 0, 0.001, 0.001, 0.02, 0.02)
    rows = (f"{T + second + offset},{100 + gpu}" for second in range(5) for gpu, offset in enumerate(offsets))
    assert replay("timestamp,power.draw", *rows).means() == list(range(100, 106))


def stamped(*seconds, turns=1):
    return ["timestamp,power.draw", *(f"{T + at},{100 + row % turns}" for row, at in enumerate(seconds))]


@pytest.mark.parametrize(
    "lines",
    [
        stamped(*(row // 2 for row in range(12))),
        stamped(*(int(row * 0.4) for row in range(80))),
        stamped(0, 0, 10, 10, 10, 20, 30, 30, 30, 30, 40, 40, 50),
        stamped(0, 0.004, 1, 1.004, 1.008, 2, 2.004, 2.008, 2.012, 3),
        stamped(0.001, 0.004),
        stamped(*(row / 20 for row in range(40)), turns=2),
        ["timestamp,name,power.draw", *(f"{T + row},{'T4' if row < 4 else 'L4'},50" for row in range(8))],
        ["power.draw", *(str(100 + row % 3 * 100 + row % 2) for row in range(12))],
    ],
    ids=["2 Hz", "2.5 Hz", "shared stamps", "uneven bursts", "one burst", "no pause", "unlike GPUs", "no times"],
)
def test_a_log_that_may_hold_one_gpu_or_several_needs_their_number(replay, lines):
    with pytest.raises(UnknownGpuCount, match="--gpu-count"):
        replay(*lines)
    assert [gpu.samples for gpu in replay(*lines, gpu_count=1).gpus] == [len(lines) - 1]


@pytest.mark.parametrize("interval", [0.1, 0.25, 1])
def test_one_gpu_whose_load_repeats_needs_no_flag(replay, interval):
    lines = stamped(*(row * interval for row in range(60)), turns=5)
    assert [gpu.samples for gpu in replay(*lines).gpus] == [60]


@pytest.mark.parametrize("headers", [True, False])
def test_one_gpus_runs_of_one_length_are_not_taken_for_rounds(replay, headers):
    runs = [stamped(*range(start, start + 10)) for start in range(0, 500, 100)]
    lines = [line for run in runs for line in (run if headers or run is runs[0] else run[1:])]
    with pytest.raises(UnknownGpuCount):
        replay(*lines)
    assert [gpu.samples for gpu in replay(*lines, gpu_count=1).gpus] == [50]


def test_the_given_number_of_gpus_take_turns(replay):
    assert replay(*stamped(*(row // 2 for row in range(12)), turns=2), gpu_count=2).means() == [100, 101]


def test_a_header_before_each_round_counts_the_gpus(replay):
    assert replay(*["power.draw", "100", "200", "300"] * 3).means() == [100, 200, 300]


@pytest.mark.parametrize("interval", [0.1, 1, 5])
@pytest.mark.parametrize("count", [1, 2, 8])
def test_the_times_show_how_many_gpus_a_log_has(replay, count, interval):
    noise, rows, now = random.Random(count), [], T
    for _ in range(60):
        now += interval * noise.uniform(1, 1.1)
        for gpu in range(count):
            now += noise.uniform(0, 0.006)
            rows.append(f"{now:.3f},{100 + gpu}")
    assert replay("timestamp,power.draw", *rows).means() == list(range(100, 100 + count))


def table(first, second, banner="550.54   Driver Version: 550.54   CUDA Version: 12.4", second_of_day=0, below=""):
    return f"""\
Tue Jun  3 10:00:{second_of_day:02} 2025
+-----------------------------------------------------------------------------+
| NVIDIA-SMI {banner}     |
|-------------------------------+----------------------+----------------------+
| GPU  Name        Persistence-M| Bus-Id        Disp.A | Volatile Uncorr. ECC |
| Fan  Temp  Perf  Pwr:Usage/Cap|         Memory-Usage | GPU-Util  Compute M. |
|===============================+======================+======================|
{first}
{second}
|                               |                      |             Disabled |
+-------------------------------+----------------------+----------------------+
{below}"""


A100 = "|   2  NVIDIA A100-SXM...  On   | 00000000:07:00.0 Off |                    0 |"
BUSY = "| N/A   61C    P0   {}W / 400W |   2048MiB / 81920MiB |     97%      Default |"
PROCESSES = """
| MIG devices:                                                                |
|  2    1   0   0  |     11MiB / 20096MiB | 42      0 |  3   0    2    0    0 |
|                  |      0MiB / 32767MiB |           |                       |
| Processes:                                                                  |
|  GPU   GI   CI        PID   Type   Process name                  GPU Memory |
|    2   N/A  N/A      4242      C   python my train.py               2000MiB |
|    2     1    0        77      G   /usr/lib/xorg/Xorg                   N/A |
|    2       555      C   old                                          5MiB |
"""
LOOPED = "".join(table(A100, BUSY.format(100 * (n + 1)), second_of_day=10 * n, below=PROCESSES) for n in range(3))


@pytest.mark.parametrize(
    ("first", "second", "name", "readings"),
    [
        ("| 0.  Tesla M2090   | 0000:02:00.0  Off    |    0     0 |",
         "|  N/A   51 C  P0    90W / 225W |   1%   64MB / 5375MB |   12%     Default    |",
         "Tesla M2090", [90, 225, 51, 12, 64]),
        ("|   0  GeForce GT 640   | 0000:01:00.0     N/A |     N/A |",
         "| 40%   33C  N/A     N/A /  N/A |   6%  128MB / 2047MB |     N/A      Default |",
         "GeForce GT 640", [None, None, 33, None, 128]),
        ("|   0  GeForce GTX 108... WDDM  | 00000000:01:00.0  On |     N/A |",
         "|100%   84C    P2   ERR! / 250W |    512MiB / 11264MiB |    100%   E. Process |",
         "GeForce GTX 108...", [None, 250, 84, 100, 512]),
        ("|   0  ERR!                On   | 00000000:83:00.0 Off |    ERR! |",
         "|ERR!  ERR! ERR!    ERR! / ERR! |      0MiB / 46068MiB |    ERR!      Default |",
         "unnamed GPU", [None, None, None, None, 0]),
        ("|   0  NVIDIA B200                    On  |   00000000:1B:00.0 Off |    0 |",
         "| N/A   70C    P0            987W / 1000W |  170000MiB / 183359MiB |    100%      Default |",
         "NVIDIA B200", [987, 1000, 70, 100, 170000]),
        ("|   0  NVIDIA GB10                    On  |   0000000F:01:00.0 Off |  N/A |",
         "| N/A   41C    P8              4W /  N/A  | Not Supported          |      0%      Default |",
         "NVIDIA GB10", [4, None, 41, 0, None]),
    ],
)  # fmt: skip
def test_the_plain_table_of_any_driver(replay, first, second, name, readings):
    found = replay(table(first, second))
    keys = "power_w", "power_limit_w", "temperature_c", "utilization_pct", "memory_used_bytes"
    *others, mebibytes = readings
    assert [found.means(key)[0] for key in keys] == [*others, mebibytes and mebibytes * 2**20]
    assert (found.gpus[0].name, found.skipped, "ERR!" in found.notes) == (name, 0, "ERR!" in second)


def test_the_looped_table_among_other_output(replay):
    found = replay(*["loading the GPU power model"] * 80, LOOPED, "epoch 1 | 3 s | done |")
    assert (found.seconds, found.means(), found.gpus[0].energy_j, found.gpus[0].index) == (20, [200], 4000, 2)
    (device,) = found.store.ordered()
    processes = [(each.pid, each.command, each.graphics) for each in device.processes]
    assert processes == [(4242, "python my train.py", False), (77, "/usr/lib/xorg/Xorg", True), (555, "old", False)]
    assert device.roofs.memory_gb_per_s == 2039  # the cut name and the memory fit only the 80 GB model
    assert device.host.header.driver == "550.54" and "MIG devices are left out" in found.notes


def test_a_crash_in_a_table_costs_only_that_printing(replay):
    second = LOOPED.index("200W")
    found = replay(LOOPED[:second] + "\0" * 2000 + LOOPED[LOOPED.index("Tue", second) :])
    assert (found.seconds, found.means(), found.gpus[0].samples, found.skipped) == (20, [200], 2, 1)


def test_tables_with_no_dates_and_the_newest_banner(replay):
    printings = (table(A100, BUSY.format(watts), "610.43  KMD Version: 610.43").partition("\n")[2] for watts in (1, 3))
    found = replay(*printings, interval=5)
    assert (found.seconds, found.means(), found.store.hosts[""].header.driver) == (5, [2], "610.43")


def test_the_tables_of_two_hosts_with_their_lines_mixed(replay):
    pairs = zip(*(table(A100, BUSY.format(watts)).splitlines() for watts in (100, 300)), strict=True)
    found = replay(*(f"n1: {first}\nn2: {second}" for first, second in pairs))
    assert ([gpu.host for gpu in found.gpus], found.means()) == (["n1", "n2"], [100, 300])


def test_a_table_above_a_csv_log_is_a_title(replay):
    assert replay(table(A100, BUSY.format(100)), "timestamp, power.draw", f"{T}, 7").means() == [7]


DCGM = """\
#Entity   SMACT        TENSO        DRAMA        SMCLK        POWER        NVLTX          DVCCTR
ID                                                             W
GPU 1     N/A          N/A          N/A          210          2.500        N/A            1
GPU 0     0.950        0.500        0.250        705          300.000      2000000000     4
GPU-I 3   0.950        0.900        0.900        705          300.000      0              4
"""


def test_dcgm_gives_a_dot_with_a_named_gpu(tmp_path):
    (tmp_path / "log").write_text(DCGM * 3 + "\ndmon was stopped due to receiving a signal.\n")
    found = document("replay", tmp_path / "log", "--gpu", "a100", "-i", 10)
    busy, idle = found["devices"]
    assert busy["tflops"]["mean"] == pytest.approx(312 * 0.5 * 705 / 1410, rel=0.01)
    assert (busy["memory_gb_per_s"]["mean"], busy["nvlink_tx_gb_per_s"]["mean"]) == (2039 / 4, 2)
    assert (busy["energy_j"], busy["throttled_seconds"], found["skipped_lines"]) == (6000, {"power_cap": 20}, 0)
    assert (idle["power_w"]["mean"], idle["tflops"]["mean"]) == (2.5, None)
    assert "SMACT" in found["notes"][0] and "MIG instances" in found["notes"][1]


def test_the_dashboard_shows_a_dcgm_log_and_what_it_lacks(tmp_path):
    (tmp_path / "log").write_text("#Entity TENSO DRAMA\n" + "GPU 0 0.100 0.800\n" * 3)
    with dashboard("replay", tmp_path / "log", "--gpu", "a100") as screen:
        screen.see("Memory-bound: about 80% of memory bandwidth")
        screen.see("NVLink n/a: not in this log")


def test_dcgm_without_a_name_gives_readings_and_says_what_a_dot_needs(replay):
    found = replay(DCGM)
    assert (found.means("tensor_pct"), found.means("tflops")) == ([50, None], [None, None]) and "--gpu" in found.notes


@pytest.mark.parametrize(
    ("lines", "options"),
    [
        (["# Entity  TENSO  DRAMA", "      Id", "    GPU 0  0.500  1.000"], {"gpu": "a100-40gb"}),
        (["# GPU  TENSO  DRAMA", "   Id", "    0  0.500  1.000"], {"gpu": "a100-40gb"}),
        (["#Entity DVNAM TENSO DRAMA", "ID", "GPU 0  NVIDIA A100-SXM4-40GB  0.500  1.000"], {}),
        (["#Entity TENSO DVNAM FBTTL DRAMA", "ID", "GPU 0  0.500  NVIDIA A100-SXM4-...  40960  1.000"], {}),
        (["#Entity DVNAM TENSO DRAMA", "ID", "GPU 0  A100-SXM4-40GB  0.500  1.000"], {}),
        (["GPU 0  0.500  1.000"], {"gpu": "a100-40gb", "columns": "TENSO,DRAMA"}),
    ],
)
def test_dcgm_of_any_version_and_with_no_clock(replay, lines, options):
    found = replay(*lines, **options)
    assert found.means("tflops") == [pytest.approx(156, rel=0.01)] and found.means("memory_gb_per_s") == [1555]
    assert found.means("sm_clock_mhz") == [None] and "assume 1,410 MHz" in found.notes and not found.skipped


@pytest.mark.parametrize("hosts", [("0", "1"), ("node-a", "node-b")])
def test_dcgm_of_two_hosts_whose_lines_come_in_blocks(replay, hosts):
    blocks = [[f"{host}: GPU 0 {watts}.000"] * 6 for host, watts in zip(hosts, (100, 300), strict=True)]
    found = replay(*(f"{host}: #Entity POWER" for host in hosts), *(blocks[0] + blocks[1]) * 2)
    assert [(gpu.host, gpu.energy_j) for gpu in found.gpus] == [(hosts[0], 1100), (hosts[1], 3300)]


@pytest.mark.parametrize(("gpu", "warns"), [("a100", True), ("a100-40gb", False)])
def test_a_named_gpu_is_checked_against_the_logged_memory(replay, gpu, warns):
    assert ("has 40 GiB" in replay("#Entity FBTTL DRAMA", "GPU 0 40960 0.500", gpu=gpu).notes) == warns


def test_a_cut_name_that_fits_two_gpus_gives_no_dot(replay):
    found = replay("#Entity DVNAM TENSO DRAMA", "GPU 0  NVIDIA A100-SXM4-...  0.500  1.000")
    assert found.means("tflops") == [None] and "--gpu" in found.notes


@pytest.mark.parametrize("stamp", ["17500000{}0.5 ", "Jun 13 10:00:{}0 ", "[2025-06-13 10:00:{}0] ", "17500000{}0,"])
def test_dcgm_with_a_time_before_each_line(replay, stamp):
    found = replay(*(stamp.format(tens) + line for tens in range(3) for line in DCGM.splitlines()))
    assert (found.seconds, found.means(), found.skipped) == (20, [300, 2.5], 0)


@given(st.sampled_from([LOOPED, DCGM * 2]), st.floats(0, 1), st.integers(0, 90), st.binary(max_size=12))
def test_a_damaged_table_gives_events_or_a_message(config, tmp_path_factory, text, share, cut, junk):
    path, place = tmp_path_factory.getbasetemp() / "damaged-table", int(share * len(text))
    path.write_bytes(text.encode()[:place] + junk + text.encode()[place + cut :])
    try:
        events = list(open_log(path, config).events())
    except Failure as error:
        assert str(path) in str(error)
    else:
        assert isinstance(events[0], ev.Header) and any(isinstance(event, ev.Sample) for event in events)


@pytest.mark.parametrize("name", ["power-step-a100.csv", "power-step-3090.csv", "v100s-units.csv"])
def test_a_real_log_is_one_gpu_with_every_row(config, name):
    if not (REAL_LOGS / name).exists():
        pytest.skip("needs the shared logs")
    found = Replay(open_log(REAL_LOGS / name, config))
    rows = (REAL_LOGS / name).read_text().count("\n") - 1
    assert ([gpu.samples for gpu in found.gpus], found.notes) == ([rows], "")


def test_dcgm_rows_under_a_damaged_header_are_not_shifted_by_a_column(replay):
    with pytest.raises(Failure, match="POWER,TENSO,DRAMA"):
        replay("#Ent ity SMCLK POWER", "ID  W", "GPU 0 1410 300.000", "GPU 0 1410 300.000")


@pytest.mark.parametrize(
    ("start", "encoding", "end"), [(b"", "utf-8", b"\xe9\n"), (b"", "utf-8-sig", b"\xe9\n"), (bytes(8), "cp1252", b"")]
)
def test_degrees_are_read_in_a_log_with_stray_bytes(config, tmp_path, start, encoding, end):
    rows = "".join(f"{T + second}, 0, 61 °C\n" for second in range(5))
    (tmp_path / "log").write_bytes(start + f"timestamp, index, temperature.gpu\n{rows}".encode(encoding) + end)
    assert Replay(open_log(tmp_path / "log", config, Options())).means("temperature_c") == [61]
