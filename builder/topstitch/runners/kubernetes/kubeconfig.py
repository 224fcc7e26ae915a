"""A cluster's address, credentials, TLS and proxy settings, from a kubeconfig or from a pod.

The client library reads the kubeconfig and renews tokens, but sends no request: its HTTP layer
changes between releases, and cannot be given a TLS context.
"""

import os
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import urllib3
import yaml
from kubernetes.client import Configuration
from kubernetes.config import ConfigException, load_incluster_config
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

from topstitch.container import NoRunnerError

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_MOST_CONNECTIONS = 32


def load_credentials(settings: Configuration, context: str | None) -> str | None:
    """Fill `settings` from the kubeconfig or the pod's account. Return their namespace."""
    paths = os.environ.get("KUBECONFIG") or "~/.kube/config"
    try:
        files = KubeConfigMerger(paths)
        if files.config is None:
            return _load_pod_credentials(settings, context, paths)
        # The first file that names one decides, as for kubectl; the library would take the last.
        current = filter(
            None, (each.get("current-context") for each in files.config_files.values())
        )
        chosen = context or next(current, None)
        names = [each["name"] for each in files.config.value["contexts"]]
        if chosen not in names:
            raise NoRunnerError(
                f"{paths} has no " + (f"context {chosen!r}" if chosen else "current context"),
                f"Give --context one of: {', '.join(names)}." if names else "Add one with kubectl.",
            )
        loader = KubeConfigLoader(files.config, active_context=chosen, config_base_path=None)
        loader.load_and_set(settings)
        current_context = loader.current_context["context"]
        # Earlier releases of the library leave the proxy out.
        cluster = files.config["clusters"].get_with_name(current_context["cluster"])["cluster"]
        settings.proxy = cluster.safe_get("proxy-url")
        return str(current_context.get("namespace") or "")
    except (ConfigException, OSError) as error:
        cause = str(error)
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError):
        # Not the parser's own words, which quote the file and so could quote a token.
        cause = "it is not a valid kubeconfig"
    raise NoRunnerError(f"cannot use {paths}: {cause}", "Check it with `kubectl config view`.")


def _load_pod_credentials(settings: Configuration, context: str | None, paths: str) -> str:
    """Use this pod's service account in place of a kubeconfig, and return its namespace."""
    if context or "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise NoRunnerError(f"there is no kubeconfig at {paths}", "Point KUBECONFIG at one.")
    load_incluster_config(settings)
    settings.proxy = None
    return _OWN_NAMESPACE.read_text().strip()


def tls_context(settings: Configuration) -> ssl.SSLContext:
    """Make a TLS context from the kubeconfig's CA and client certificate."""
    try:
        context = ssl.create_default_context(cafile=settings.ssl_ca_cert)
        if settings.cert_file:
            context.load_cert_chain(settings.cert_file, settings.key_file)
    except OSError as error:
        message = f"cannot load the kubeconfig's certificates: {error}"
        raise NoRunnerError(message, "Check that `kubectl version` works.") from None
    # Python 3.13 turned this on. Old clusters' certificates lack key identifiers, and kubectl
    # takes them.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    # Like kubectl, trust a certificate that the kubeconfig lists even if it is not a root.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if not settings.verify_ssl:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def connection_pool(
    settings: Configuration, tls: ssl.SSLContext, proxy: str | None
) -> urllib3.PoolManager:
    """Make the connection pool for the API server, through a proxy if there is one."""
    options: dict[str, Any] = {"maxsize": _MOST_CONNECTIONS}
    if settings.host.startswith("https:"):
        options |= {"ssl_context": tls, "cert_reqs": tls.verify_mode}
        options |= {"server_hostname": settings.tls_server_name}
    if proxy is None:
        return urllib3.PoolManager(**options)
    if not proxy.startswith(("http://", "https://")):
        message = "the proxy for the cluster is not an http:// or https:// one"
        raise NoRunnerError(message, "Run `kubectl proxy`, and name its address as `server`.")
    login = unquote(urlsplit(proxy).netloc.rpartition("@")[0])
    headers = urllib3.make_headers(proxy_basic_auth=login or None)
    return urllib3.ProxyManager(proxy, proxy_headers=headers, **options)
