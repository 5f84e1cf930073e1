import asyncio
import re

import httpx
import pytest

from mcbm.errors import InputError, UnauthenticatedError
from mcbm.numerics.cpus import available_cpus
from mcbm.serving.access import Access
from mcbm.serving.http import create_app


def call(method, path, access=None, **options):
    """In process: no socket is opened, whatever host the request names."""
    app = create_app("test", access or Access(), ready=lambda: False)

    @app.post("/do")
    async def do(count: int = 1):
        return count

    async def send():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost:8000") as client:
            return await client.request(method, path, **options)

    return asyncio.run(send())


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "127.0.0.1:9"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Origin": "http://localhost:8000"}, 200),
        ({"Origin": "https://tunnel.test", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "rebound.test:8000", "Sec-Fetch-Site": "same-origin"}, 403),
        ({"Host": "localhost.rebound.test"}, 403),
        ({"Origin": "http://localhost:9999"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
def test_without_a_key_other_sites_cannot_use_the_users_browser(headers, status):
    assert call("POST", "/do", headers=headers).status_code == status


@pytest.mark.parametrize("access", [Access(key="k"), Access(no_auth=True)])
def test_a_key_or_an_opt_out_allows_any_host_name(access):
    assert call("POST", "/do", access, headers={"Host": "mcbm.test", "Authorization": "bearer k"}).status_code == 200


@pytest.mark.parametrize("header", [None, "", "k", "Bearer", "Bearer kk", "Basic k", "Bearer é"])
def test_only_the_key_passes(header):
    with pytest.raises(UnauthenticatedError):
        Access(key="k").check(header)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "mcbm.test"])
def test_an_empty_key_is_no_key(host, monkeypatch):
    monkeypatch.setenv("MCBM_API_KEY", " ")

    with pytest.raises(InputError, match="--no-auth"):
        Access.from_environment(host)


def test_errors_have_one_shape():
    assert call("POST", "/do?count=many").json()["detail"].startswith("count: Input should be a valid integer")
    assert call("POST", "/do", content=bytes(2**20 + 1)).json()["detail"].startswith("The request is too large")
    assert (call("GET", "/healthz").status_code, call("GET", "/readyz").status_code) == (200, 503)


def test_the_documentation_loads_nothing_from_elsewhere():
    links = re.findall(r'(?:src|href)="([^"]+)"', call("GET", "/docs").text)

    assert len(links) >= 2
    assert all(link.startswith("/docs/") and call("GET", link, Access(key="k")).is_success for link in links)


@pytest.mark.parametrize(
    ("files", "limited"),
    [
        ({"cpu.max": "50000 100000\n"}, True),
        ({"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"}, True),
        ({"cpu.max": "max 100000\n"}, False),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, False),
    ],
)
def test_threads_follow_the_cpu_quota(files, limited, tmp_path):
    unlimited = available_cpus(tmp_path)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    assert available_cpus(tmp_path) == (1 if limited else unlimited)
