"""`diagnose` in a real cluster, under the shipped Role."""

import pytest

from tests.support.slow_image import (
    EAGER,
    NOT_DUMPABLE,
    ONE_BREAK,
    assert_finds_schedule,
    diagnose,
    slow_base,
)

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("kubernetes")]


def test_a_server_that_is_not_root_is_sampled(project, tenant):
    slow_base(project, NOT_DUMPABLE, User="1000")
    project.recipe(image=tenant.image, profiles={"p": EAGER})

    assert_finds_schedule(diagnose(project))
    assert tenant.tags == []


def test_where_pod_security_denies_tracing_the_rest_is_done(project, tenant):
    slow_base(project, NOT_DUMPABLE + ONE_BREAK, User="1000")
    project.recipe(image=tenant.image, profiles={"p": {}})
    level = "pod-security.kubernetes.io/enforce=baseline"
    tenant.kubectl("label", "namespace", tenant.namespace, level)

    diagnosis = diagnose(project, "--capture", "logging")

    assert "tracing was denied" in diagnosis["headline"]
    assert "Pod Security" in diagnosis["sampling_failure"]["remedy"]
    assert diagnosis["patch"]["name"] == "logging"
