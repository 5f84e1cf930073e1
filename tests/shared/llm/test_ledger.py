import pytest

from mcbm.errors import InputError, McbmError
from mcbm.llm.endpoint import Endpoint
from mcbm.llm.ledger import Account, Allowance, Charge
from mcbm.llm.settings import OPENAI_URL, Prices
from mcbm.llm.usage import Tokens
from mcbm.settings.files import fit_settings
from mcbm.store import FolderBlobs

PRICES, WORST = Prices(input=1, output=1), Tokens(calls=1, input=3_000_000)


def test_a_restart_counts_unanswered_calls_at_their_worst_and_stops_old_workers(tmp_path):
    blobs = FolderBlobs(tmp_path)
    share = Allowance(blobs, Account(blobs, "run", PRICES).reserve(100), 0)
    share.record(share.claim(WORST), Charge(billed=Tokens(calls=1, input=1_000_000)))
    share.claim(WORST)

    restarted = Account(blobs, "run", Prices(input=0, output=0))
    restarted.settle()

    assert (restarted.cost(), restarted.cost(unconfirmed=False)) == (4, 1)
    assert share.claim(WORST) is None


def test_a_task_that_is_performed_twice_has_one_allowance(tmp_path):
    blobs = FolderBlobs(tmp_path)
    wave = Account(blobs, "run", PRICES).reserve(100)
    first = Allowance(blobs, wave, 0)
    first.claim(WORST)

    assert Allowance(blobs, wave, 0).earlier.cost(PRICES) == 3
    assert first.claim(WORST) is None


def test_two_processes_cannot_both_reserve_what_is_left(tmp_path):
    Account(FolderBlobs(tmp_path), "run", PRICES).reserve(100)

    with pytest.raises(McbmError, match="Another process"):
        Account(FolderBlobs(tmp_path), "run", PRICES).reserve(100)


def test_a_budget_needs_prices():
    with pytest.raises(InputError, match="needs prices"):
        fit_settings(None, {"llm": {"model": "m", "budget": 5}})


def test_a_secret_in_the_url_is_refused_without_being_repeated():
    with pytest.raises(InputError, match="MCBM_LLM_API_KEY") as caught:
        fit_settings(None, {"llm": {"model": "m", "url": "http://me:hunter2@127.0.0.1/v1"}})
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("own", "usual", "base", "sent"),
    [
        ("", "token-abc", "", "token-abc"),
        ("own", "token-abc", "", "own"),
        ("", "sk-proj-abc", "", None),
        ("", "sk-abcT3BlbkFJabc", "", None),
        ("", "sk-proj-abc", "http://127.0.0.1/v1/", "sk-proj-abc"),
        ("", "token-abc", "http://127.0.0.1:81/v1", None),
    ],
)
def test_another_server_gets_the_usual_key_unless_it_is_meant_for_elsewhere(monkeypatch, own, usual, base, sent):
    for name, value in {"MCBM_LLM_API_KEY": own, "OPENAI_API_KEY": usual, "OPENAI_BASE_URL": base}.items():
        monkeypatch.setenv(name, value)

    assert Endpoint.for_user("http://127.0.0.1/v1").key == sent


def test_openais_base_url_redirects_nothing(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1/v1")
    monkeypatch.delenv("MCBM_LLM_API_KEY", raising=False)

    assert Endpoint.for_user(OPENAI_URL).key == "sk-secret"
    assert "secret" not in repr(Endpoint.for_user(OPENAI_URL))
    with pytest.raises(InputError, match="--llm-url"):
        Endpoint.for_user(None)


def test_the_cost_does_not_depend_on_the_order_in_which_waves_are_counted(tmp_path):
    def cost(name, bills):
        account = Account(blobs := FolderBlobs(tmp_path), name, PRICES)
        for tokens in bills:
            allowance = Allowance(blobs, account.reserve(100), 0)
            allowance.record(allowance.claim(WORST), Charge(billed=Tokens(calls=1, input=tokens)))
            account.settle()
        return account.cost()

    assert cost("rising", [100_000, 200_000, 300_000]) == cost("falling", [300_000, 200_000, 100_000])
