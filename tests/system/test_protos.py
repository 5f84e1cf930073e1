import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_protos_pass_buf_lint():
    linted = subprocess.run(["buf", "lint", "protos"], cwd=ROOT, capture_output=True, text=True, timeout=60)

    assert (linted.returncode, linted.stdout + linted.stderr) == (0, "")


def test_the_generated_code_is_current(tmp_path):
    outputs = [f"--{kind}_out={tmp_path}" for kind in ("python", "pyi", "grpc_python")]
    protos = sorted(ROOT.glob("protos/mcbm/rpc/v1/*.proto"))
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", f"-I{ROOT / 'protos'}", *outputs, *protos], check=True)

    fresh, committed = (
        {path.name: path.read_bytes() for path in root.glob("mcbm/rpc/v1/*_pb2*")}
        for root in (tmp_path, ROOT / "shared")
    )
    assert fresh and [name for name in fresh | committed if fresh.get(name) != committed.get(name)] == [], "make protos"
