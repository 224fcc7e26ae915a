"""`diagnose` with no Docker."""

from tests.support.slow_image import EAGER, assert_finds_schedule, diagnose, slow_base


def test_a_streamed_server_is_sampled(project, streamed):
    slow_base(project)
    project.recipe(profiles={"p": EAGER})

    assert_finds_schedule(diagnose(project))
