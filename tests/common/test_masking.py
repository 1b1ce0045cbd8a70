"""No secret of a command line reaches an event, and nothing harmless is changed."""

import gzip
import shlex
import string
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rooftop.common.masking import MASK, masked, masked_text
from support import rooftop

SECRET = "s3cr3tXq"
# Each § stands for a secret.
SECRET_COMMANDS = [
    "vllm serve m --api-key § --port 8000",
    "python a.py --hf-token § data.txt",
    "python a.py --hf_token=§ --lr 1",
    "a --token § --password § --db-pass § --client-secret § --key § -authToken § --apikey § --api-keys §",
    "env HF_TOKEN=§ AWS_SECRET_ACCESS_KEY=§ AWS_ACCESS_KEY_ID=§ PGPASSWORD=§ MYSQL_PWD=§ HF_TOKEN_2=§ python a.py",
    "docker run -e WANDB_API_KEY=§ --env=NGC_KEY=§ image",
    "python a.py logger.wandb.api_key=§ +db.password=§ lr=1",
    "lm_eval --model_args pretrained=m,token=§,dtype=bf16",
    "lm_eval --model_args token=§,dtype=bf16",
    "a --db postgres://§@db:5432/x https://§@github.com/a/b",
    "a 'https://host/data?rows=5&X-Amz-Signature=§&access_token=§&page=2'",
    "curl -H 'Authorization: Bearer §' -H 'authorization: Basic §' -H 'X-Api-Key: §' http://host/v1",
    "bash -c 'wandb login --relogin § && python a.py'",
    "bash -lc 'HF_TOKEN=§ python a.py --api-key §; echo done'",
    "bash -c 'python a.py --token \\\n  § --lr 1'",
    "python -c 'login(token=§); run(api_key = §, rows=2)'",
    """a --config '{"api_key": §, "model": "m", "password":§}'""",
    "a --use-auth-token --hf-token § -hft §",
    "curl -s -u ada:§ https://hooks.slack.com/services/§",
    "a --pw § --bearer §",
    "sshpass -p § ssh -p 22 host",
    "bash -c 'docker login nvcr.io -u ada -p § && docker run -p 80:80 image'",
]
HARMLESS_COMMANDS = [
    "vllm serve m --max-tokens 100 --tokenizer x --max-num-batched-tokens 8192 --tokenizer-mode auto",
    "a --eos-token '</s>' --pad_token=[PAD] --experts-per-token 2 --add-bos-token 1 --tokens 5 --token-budget 9",
    "a --text-key text --json-keys a b --num-key-value-heads 8 --keyboard us --monkey 3 --passes 2 --bypass 1",
    "a --api-key-file /run/key --token-path t --password-stdin --ssl-keyfile k.pem --author ada --path p --compat 1",
    "a --use_auth_token True --no-token b.py --token --lr 1 --forward-pass fused token=None",
    "env TOKENIZERS_PARALLELISM=false PWD=/home/ada max_new_tokens=5 python key.py token data",
    "a http://host:8000/a@b hf://datasets/x@main docker://nvcr.io/nvidia/pytorch:24@sha256:0f ssh://git@host/x",
    "torchrun --rdzv-endpoint node1:29400 --revision " + "0f" * 20 + " a.py --task-sk-learn-with-a-very-long-name",
    "a ssh://ada@host:22/a@b ssh://ada@a:22,ada@b:22",
    "srun -p batch llama-cli -p Hello",
    "bash -c 'docker login nvcr.io; mkdir -p out'",
    "python -u mlp.py:build --user 1000:1000",
    "python -c 'if key == 3: print(token)'",
]


def in_a_shell(words):
    return ["bash", "-c", shlex.join(words)]


@pytest.mark.parametrize("command", SECRET_COMMANDS)
def test_only_the_secret_is_masked(command):
    secret = f"ada:{SECRET}" if "://§" in command else SECRET
    words, expected = shlex.split(command.replace("§", secret)), shlex.split(command.replace("§", MASK))
    assert masked(words) == expected == masked(expected)
    assert masked_text(command.replace("§", secret)) == command.replace("§", MASK)
    assert SECRET not in " ".join(masked(in_a_shell(in_a_shell(words))))


@pytest.mark.parametrize("command", HARMLESS_COMMANDS)
def test_harmless_arguments_are_kept(command):
    assert masked(shlex.split(command)) == shlex.split(command)
    assert masked_text(command) == command


@pytest.mark.parametrize(
    "command",
    [
        "vllm serve m --api-key § § --port 1",
        "a https://§@host redis://:§@host s3://id:§/§@bucket amqp://ada:§@§@host",
        "a hf_§§§§ --x sk-proj-§§§ ghp_§§§§ eyJ§.§.§",
        """a '{"token":"§ §"}' "{'password': '§ §'}" """,
        r"""bash -c 'a --cfg "{\"token\": \"§ §\"}"'""",
        """bash -c 'a --password "§ §'""",
        "'VLLM::APIServer --api-key § --port 1'",
        "a --token -§",
        "pip install -i https://ada@corp.com:§@host/simple postgresql://ada@server:§@db/x",
        "curl -H 'Authorization: token §' -H 'authorization: bearer §'",
        "lmdeploy serve api_server m --api-keys § § --tp 2",
        "bash -c 'vllm serve m --api-key § § --port 1'",
        """a '{"api_keys": ["§", "§"]}' 'api_keys=[§, §]'""",
    ],
)
def test_no_part_of_an_awkward_secret_is_left(command):
    assert SECRET not in " ".join(masked(shlex.split(command.replace("§", SECRET))))


@given(st.text(string.punctuation.replace(",", "") + " \nab", max_size=8), st.booleans(), st.booleans())
def test_a_password_may_hold_any_character(middle, joined, wrapped):
    password = f"{SECRET}{middle}{SECRET}"
    words = ["a", f"--password={password}"] if joined else ["a", "--password", password]
    found = " ".join(masked(in_a_shell([*words, "--lr", "1"]) if wrapped else [*words, "--lr", "1"]))
    assert SECRET not in found and found.endswith("--lr 1")


def test_a_secret_on_a_gpu_is_in_no_report_and_no_recording(tmp_path):
    """The child is named after its parent's command. The URL is cut before its @, where a command is shortened."""
    script = tmp_path / "serve.py"
    script.write_text(
        "import multiprocessing, os, sys, time\n"
        "def work(): print(os.getpid(), flush=True); time.sleep(200)\n"
        "if __name__ == '__main__':\n"
        "    multiprocessing.get_context('spawn').Process(target=work, daemon=True).start()\n"
        "    sys.stdin.read()\n"
    )
    words = ["python", "serve.py", "--api-key", SECRET, f"https://ada:{SECRET * 50}@host"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    files = [tmp_path / name for name in ("r.jsonl", "r.json", "r.md", "r.html")]
    with subprocess.Popen(words, executable=sys.executable, cwd=tmp_path, **pipes) as server:
        on_gpu = f"0.processes {server.pid}:1000 {int(server.stdout.readline())}:1000"
        reports = [word for path in files[1:] for word in ("--report", path)]
        done = rooftop("check", "--passive", "--record", files[0], *reports, node="l4", settings=[on_gpu])
    for written in (done.stdout, *(path.read_text() for path in files)):
        assert SECRET not in written and f"--api-key {MASK}" in " ".join(written.split())


def test_a_profiled_job_gets_its_secret_and_no_output_does(tmp_path):
    script = tmp_path / "a.py"
    script.write_text(
        "import sys, time, torch\n"
        "x, began = torch.ones(128, 128), time.monotonic()\n"
        "while time.monotonic() - began < 2: torch.nn.ReLU()(x), time.sleep(0.01)\n"
        "sys.exit(len(sys.argv[2]))\n"
    )
    recording, plot, trace = (tmp_path / name for name in ("r.jsonl.gz", "p.svg", "t.json"))
    flags = "--device=cpu", "--json", "--record", recording, "--plot", plot, "--save-trace", trace
    job = "env", f"HF_TOKEN={SECRET}", sys.executable, script, "--hf-token", SECRET
    done = rooftop("profile", *flags, "--", *job, env={"OMP_NUM_THREADS": "1"}, status=len(SECRET))
    for written in (done.stdout, plot.read_text(), gzip.decompress(recording.read_bytes()).decode()):
        assert SECRET not in written and f"HF_TOKEN={MASK}" in written
    assert SECRET not in done.stderr + trace.read_text()
