"""Recognise files that may hold a credential, whose text must stay out of the layer index.

A false alarm costs only a range request when the file is read, so the patterns are broad.
"""

import re

_NAME = re.compile(
    r"""
    /(?:
        [._]netrc | \.(?:pypirc|npmrc|condarc|pgpass|my\.cnf|s3cfg|boto|dockercfg|htpasswd|wgetrc)
        | \.(?:curlrc|gitconfig|git-credentials|vault-token|envrc) | \.\w*history | g?shadow-?
        | pip\.conf | uv\.toml | auth\.(?:json|conf) | kubeconfig | direct_url\.json
        | [^/]*\.env | \.env\.[^/]* | [^/]*\.(?:key|p12|pfx|jks|keytab|tfstate|token)
        | (?:stored_)?tokens? | credentials(?:\.json)? | id_(?:rsa|dsa|ecdsa|ed25519)
        | \.git/config
        | (?:\.(?:ssh|gnupg|aws|azure|kube|docker)|gcloud|auth\.conf\.d|ssl/private|run/secrets)/.*
    )$
    """,
    re.VERBOSE,
)
# Installed code is most of an image's text, and speaks of tokens and keys all the time.
_CODE_FOLDERS = ("/site-packages/", "/dist-packages/", "/lib/python", "/include/", "/usr/share/")
_CODE_SUFFIXES = (".h", ".hpp", ".cuh", ".c", ".cc", ".cpp", ".cu", ".pm", ".pl", ".cmake")
# Each starts with a literal, which makes the search quick enough for all of that code.
_ANYWHERE = (
    re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY"),
    re.compile(rb"://[^\s/:@\"']*:[^\s/@\"'{$<]{6,}@"),
    re.compile(rb"_(?:(?<=hf_)|(?<=gh[pousr]_)|(?<=github_pat_))[A-Za-z0-9]{20}"),
)
_OUTSIDE_CODE = re.compile(
    rb"(?:token|secret|passw(?:or)?d|key|credentials?|auth)[\"']?[ \t]*[=:][ \t]*[\"']?[^\s\"'$]{6}"
    rb"|password[ \t]+\S|(?:bearer|basic)[ \t]+[\w+/.-]{12}|://[^\s/]+@|[?&]sig\w*="
    rb"|--(?:[a-z-]*-)?(?:token|key)[ \t]+[^\s$-]"
)


def is_named_like_a_credential(path: str) -> bool:
    return _NAME.search(path) is not None


def is_installed_code(path: str) -> bool:
    return path.endswith(_CODE_SUFFIXES) or any(folder in path for folder in _CODE_FOLDERS)


def holds_a_credential(path: str, text: bytes) -> bool:
    if any(pattern.search(text) for pattern in _ANYWHERE):
        return True
    return not is_installed_code(path) and _OUTSIDE_CODE.search(text.lower()) is not None
