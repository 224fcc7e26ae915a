"""Recognise files that may hold a credential, whose text must stay out of the layer index.

A false alarm costs only time: the file is then read from the layer, as a binary is.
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
# Each pattern here starts with a literal, which `re` finds several times faster than alternatives.
_ANYWHERE = (
    re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:\s|\\n)+[\w+/]{4}"),
    re.compile(rb"_(?:(?<=\bhf_)|(?<=\bgh[pousr]_)|(?<=\bgithub_pat_))[A-Za-z0-9]{22}"),
)
_LOGINS = (
    rb"://[^\s/{$<]+@",
    rb"sig(?<=[?&]sig)\w*=\w",
    rb"bearer[ \t]+[\w+/.-]{16}",
    rb"basic[ \t]+[\w+/]{16}",
)
_SECRET_NAMES = (b"token", b"secret", rb"passw(?:or)?d", b"key", b"credentials?", b"auth")
_ASSIGNED = rb"[\"']?\]?[ \t]*[=:][ \t]*"


def _patterns(value: bytes, *others: bytes) -> list[re.Pattern[bytes]]:
    """Compile the patterns for logins, for `value` assigned to a secret's name, and `others`."""
    assignments = (name + _ASSIGNED + value for name in _SECRET_NAMES)
    return [re.compile(each) for each in (*_LOGINS, *assignments, *others)]


# Python names things `key` and `token` everywhere, so only a quoted value with a digit counts.
_IN_PYTHON = _patterns(rb"[\"'](?=[^\s\"']*\d)[^\s\"'{]{12}")
_IN_OTHER_TEXT = _patterns(
    rb"[\"']?[^\s\"'$]{6}", rb"password[ \t]+\S", rb"-(?:token|key)[ \t]+[^\s$-]"
)


def is_named_like_a_credential(path: str) -> bool:
    return _NAME.search(path) is not None


def is_installed_code(path: str) -> bool:
    """Whether a path looks like a package's code, by its extension or its folder."""
    return path.endswith(_CODE_SUFFIXES) or any(folder in path for folder in _CODE_FOLDERS)


def holds_a_credential(path: str, text: bytes) -> bool:
    """Whether a file's content matches a pattern for keys, tokens or passwords."""
    if any(pattern.search(text) for pattern in _ANYWHERE):
        return True
    if is_installed_code(path):
        return False
    patterns = _IN_PYTHON if path.endswith((".py", ".pyi")) else _IN_OTHER_TEXT
    lowered = text.lower()
    return any(pattern.search(lowered) for pattern in patterns)
