"""An external-metrics adapter that relays one Prometheus endpoint, as prometheus-adapter would."""

import json
import ssl
import threading
from contextlib import contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.system.cluster.control_plane import eventually, self_signed

GROUP, VERSION = "external.metrics.k8s.io", "v1beta1"
API = f"{GROUP}/{VERSION}"


def metric_values(source, name, selector):
    wanted = dict(term.split("=") for term in selector.split(","))
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return [
        {"metricName": name, "metricLabels": sample.labels, "timestamp": now, "value": str(sample.value)}
        for family in text_string_to_metric_families(httpx.get(source).raise_for_status().text)
        for sample in family.samples
        if sample.name == name and wanted.items() <= sample.labels.items()
    ]


@contextmanager
def relaying(source, release):
    class Adapter(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            if url.path == f"/apis/{API}":
                resource = {"name": "*", "namespaced": True, "kind": "ExternalMetricValueList", "verbs": ["get"]}
                reply = {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": API, "resources": [resource]}
            elif url.path.startswith(f"/apis/{API}/namespaces/{release.namespace}/"):
                items = metric_values(source, url.path.rpartition("/")[2], parse_qs(url.query)["labelSelector"][0])
                reply = {"kind": "ExternalMetricValueList", "apiVersion": API, "metadata": {}, "items": items}
            else:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            return self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *_):
            pass

    cluster, registry = release.cluster, "/apis/apiregistration.k8s.io/v1/apiservices"
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*self_signed(cluster.folder, "adapter"))
    with ThreadingHTTPServer(("127.0.0.1", 0), Adapter) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        service = {"type": "ExternalName", "externalName": "localhost"}
        cluster.create(release.path("v1", "services"), {"metadata": {"name": "adapter"}, "spec": service})
        spec = {
            "group": GROUP,
            "version": VERSION,
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
            "insecureSkipTLSVerify": True,
            "service": {"namespace": release.namespace, "name": "adapter", "port": server.server_port},
        }
        cluster.create(registry, {"metadata": {"name": f"{VERSION}.{GROUP}"}, "spec": spec})
        try:
            eventually(lambda: cluster.api.get(f"/apis/{API}").is_success)
            yield
        finally:
            cluster.api.delete(f"{registry}/{VERSION}.{GROUP}")
            server.shutdown()
