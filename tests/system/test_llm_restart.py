import json
import subprocess
import sys
import time
from collections import Counter

from mcbm.llm.requests import Reply
from tests.llm_server import PRICES, Album, LlmServer


def test_after_a_kill_no_stored_reply_is_bought_twice_and_the_cap_holds(small_data, tmp_path):
    llm = {"prices": PRICES, "embedding_model": "e", "grid": {"size": 2}, "concurrency": 4}
    (tmp_path / "c.json").write_text(json.dumps({"sae": {"units_per_feature": 0.02, "min_steps": 200}, "llm": llm}))
    run = tmp_path / "run"
    with LlmServer(Album.of_sample(small_data), latency=0.2) as server:
        fit = [sys.executable, "-m", "mcbm.services.cli", "fit", small_data, "--out", run, "--recipe", "paper"]
        fit += ["--config", tmp_path / "c.json", "--llm", "m", "--llm-url", server.url, "--budget"]
        with subprocess.Popen([*fit, "0.2"]) as process:
            deadline = time.monotonic() + 150
            while not server.tokens("labelling") > 20_000 and process.poll() is None and time.monotonic() < deadline:
                time.sleep(0.01)
            process.kill()
        assert process.returncode == -9
        replies = [Reply.model_validate_json(path.read_bytes()) for path in run.glob("store/llm/replies/*.json")]

        stopped = subprocess.run([*fit, "0.2"], capture_output=True, text=True, timeout=150)
        assert "higher --budget" in stopped.stderr
        assert 0.14 < server.cost <= 0.2
        assert not (run / "model").exists()
        subprocess.run([*fit, "5"], check=True, timeout=150)

    bought = Counter(bill["request"] for bill in server.bills if "request" in bill)
    for parts in (reply.request["messages"][0]["content"] for reply in replies if "messages" in reply.request):
        images = [part["image_url"]["url"].removeprefix("sha256:") for part in parts if "image_url" in part]
        assert bought["\n".join(part["text"] for part in parts if "text" in part), *images] == 1
    usage = json.loads((run / "metrics.json").read_text())["llm"]
    assert usage["cost"] <= server.cost <= usage["cost_at_most"]
