"""HTTP as every service uses it."""

from mcbm.serving.http.app import create_app
from mcbm.serving.http.server import http_server
from mcbm.serving.http.status import Problem, problems

__all__ = ["Problem", "create_app", "http_server", "problems"]
