"""Bearer tokens, and who gets to see credentials."""

import pytest

from tests.support.faulty_registry import Answer, TokenService, basic, fronting
from topstitch.oci.reference import Reference
from topstitch.registry import auth
from topstitch.registry.repository import Repository

PASSWORD = "correct:horse-battery"
LOGIN = basic("$oauthtoken", PASSWORD)


@pytest.fixture
def service(job, front, right_digest):
    job.log_in(auths={front.host: {"auth": LOGIN}})
    return TokenService(front, LOGIN)


def assert_no_secret(job, service, *folders):
    files = [file for folder in folders for file in folder.rglob("*") if file.is_file()]
    texts = [job.last.stdout.encode(), job.last.stderr.encode(), *(f.read_bytes() for f in files)]
    for secret in (PASSWORD, LOGIN, *service.issued):
        assert not any(secret.encode() in text for text in texts)


@pytest.mark.parametrize("field", ["token", "access_token"])
def test_publish_with_tokens(job, front, base, service, right_digest, field):
    service.reply = lambda token: {field: token}

    assert job.publish() == right_digest

    scopes = [request.query["scope"] for request in front.seen("GET /token")]
    assert [f"repository:{job.name}:pull,push", f"repository:{base.name}:pull"] in scopes
    assert len(scopes) == len({tuple(each) for each in scopes}), "tokens are reused"
    assert front.seen(f"PUT .*{base.top[7:]}") == []
    assert_no_secret(job, service, job.project.folder, job.cache)
    assert not any(PASSWORD.encode() in request.body for request in front.requests)


def test_tokens_that_expire_mid_run_as_at_ngc(job, front, base, registry, right_digest):
    def expire(_):
        service.tokens.clear()

    def cut_and_expire(request):
        if request.headers.get("Authorization", "")[7:] not in service.tokens:
            return None
        expire(request)
        return front.cut(100_000)(request)

    front.on(f"GET .*{base.top}", cut_and_expire)
    front.on("PUT .*/manifests/", expire, times=1)
    service = TokenService(front)
    service.challenge = f'Bearer realm="http://{front.host}/token"'
    service.challenge_after_expiry = f'Bearer realm="http://{front.host}/dead-end"'

    assert job.publish() == right_digest
    assert len(service.issued) > 5
    assert front.seen("dead-end") == []
    assert "service" not in front.seen("/token")[0].query


def test_token_is_renewed_before_it_expires(front, base, monkeypatch):
    service, now = TokenService(front), [0]
    service.reply = lambda token: {"token": token, "expires_in": 300}
    monkeypatch.setattr(auth, "monotonic", lambda: now[0])
    repository = Repository(Reference(front.host, base.name))

    counts = []
    for now[0] in (0, 200, 290):
        repository.manifest("1.0")
        counts.append(len(service.issued))

    assert counts == [1, 1, 2]


def test_server_that_reads_only_the_first_scope(job, service, right_digest):
    service.grants = lambda scopes: scopes[:1]

    assert job.publish() == right_digest


def test_token_that_grants_less_than_asked(job, service):
    service.grants = lambda scopes: [scope.removesuffix(",push") for scope in scopes]

    said = job.fails()

    assert "cannot start an upload" in said
    assert "config.json" in said
    assert "<html>" not in said
    assert_no_secret(job, service)


def test_wrong_password_is_not_repeated(job, service):
    service.login = "other"

    said = job.fails()

    assert "refused a token: HTTP 401 (bad login: Basic ***)" in said
    assert "docker login" in said
    assert_no_secret(job, service)


@pytest.mark.parametrize("takes_post", [True, False])
def test_identity_token(job, front, right_digest, takes_post):
    job.log_in(auths={front.host: {"auth": basic("user", ""), "identitytoken": "refresh-me"}})
    if not takes_post:
        front.on("POST /token", Answer(404))
    TokenService(front, None if takes_post else basic("<token>", "refresh-me"), "refresh-me")

    assert job.publish() == right_digest
    assert b"grant_type=refresh_token" in front.seen("POST /token")[0].body
    assert bool(front.seen("GET /token")) != takes_post


@pytest.mark.parametrize("reply", [{}, [], {"token": "two\nlines"}, {"token": 5}])
def test_answer_without_a_usable_token(job, service, reply):
    service.reply = lambda token: reply

    assert "answered without a token" in job.fails()


def test_busy_token_service_is_asked_again(job, front, right_digest):
    front.on("/token", Answer(503), times=2)
    TokenService(front)

    assert job.publish() == right_digest


def test_no_credentials_follow_to_another_host(job, front, base, registry, service, right_digest):
    with fronting(registry.host) as other:

        def upload_elsewhere(request):
            answer = front.forward(request)
            answer.headers["Location"] = answer.headers["Location"].replace(front.host, other.host)
            return answer

        elsewhere = f"http://{other.host}/v2/{base.name}/blobs/{base.top}"
        front.on(f"GET .*{base.top}", Answer(307, headers={"Location": elsewhere}))
        front.on("POST .*/uploads/$", upload_elsewhere)

        assert job.publish() == right_digest
        assert {request.method for request in other.requests} == {"GET", "PUT"}
        assert not any("Authorization" in request.headers for request in other.requests)


def test_other_host_gets_only_an_anonymous_token(job, front, base, registry, service, right_digest):
    with fronting(registry.host) as other:
        anonymous = TokenService(other)
        anonymous.challenge += f',scope="repository:{base.name}:pull"'
        elsewhere = f"http://{other.host}/v2/{base.name}/blobs/{base.top}"
        front.on(f"GET .*{base.top}", Answer(307, headers={"Location": elsewhere}))

        assert job.publish() == right_digest
        sent = {request.headers.get("Authorization") for request in other.requests}
        assert sent == {None, f"Bearer {anonymous.issued[0]}"}


def test_password_is_not_sent_to_a_realm_without_tls(job, front, service):
    service.challenge = f'Bearer realm="http://auth.test:{front.host.split(":")[1]}/token"'

    assert "without TLS" in job.fails()
    assert front.seen("/token") == []


@pytest.mark.parametrize("challenges", ['{}, BASIC realm="Staff"', 'Basic realm="Staff", {}'])
def test_basic_challenge_beside_the_bearer_one(job, service, right_digest, challenges):
    service.challenge = challenges.format(service.challenge)

    assert job.publish() == right_digest


@pytest.mark.parametrize("fields", ['service="test"', 'realm="Staff"', 'realm="http://[::1/token"'])
def test_challenge_without_a_usable_realm(job, service, fields):
    service.challenge = f"Bearer {fields}"

    assert "gives no URL" in job.fails()


def test_link_that_only_seems_to_name_the_registry(job, front, base, registry, service):
    with fronting(registry.host) as other:
        ambiguous = f"http://{other.host}\\@{front.host}/v2/"
        front.on(f"GET .*{base.top}", Answer(307, headers={"Location": ambiguous}))

        said = job.fails()

        assert other.requests == []
        assert "malformed link" in said
