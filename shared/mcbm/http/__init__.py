"""HTTP as every service uses it."""

from mcbm.http.app import create_app
from mcbm.http.server import http_server
from mcbm.http.status import Problem, problems

__all__ = ["Problem", "create_app", "http_server", "problems"]
