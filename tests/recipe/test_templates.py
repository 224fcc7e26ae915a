import pytest

from tests.support.images import distribution
from topstitch.recipe import templates
from topstitch.recipe.template_sandbox import render_in_sandbox

LOOP = "{% for a in base.digest %}"


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        ("{{ recipe | center(4000000000) }}", "more text than"),
        ("{{ '%04000000000d' % 1 }}", "more text than"),
        ("{{ recipe.ljust(4000000000) }}", "more text than"),
        (LOOP * 8 + "x" + "{% endfor %}" * 8, "more text than"),
        (LOOP * 8 + "{% endfor %}" * 8, "runs past the limit"),
    ],
)
def test_a_tag_that_asks_for_too_much_is_refused_at_its_line(project, template, reason):
    project.base.image([distribution("app", {"app.py": ""})])
    project.recipe(tags=[template])
    message = project.run("check", expect=2).stderr
    assert reason in message
    assert "app.yaml:" in message


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ recipe | upper }}-{{ inputs[:2] }}", "APP-01"),
        ("{{ recipe | center(5) | replace(' ', '_') }}", "_app_"),
        ("{% for each in recipe %}{{ each }}.{% endfor %}", "a.p.p."),
    ],
)
def test_modest_templates_render(template, expected):
    assert templates.render(template, {"recipe": "app", "inputs": "0123"}) == expected


@pytest.mark.parametrize(
    "template",
    [
        "{{ base.tag }}-{{inputs}}",
        "{{  recipe }} }} {{ base.name }}@{{ base.digest }}\n",
        "{# {{ recipe }} #}{{ inputs }}",
        "{% raw %}{{ recipe }}{% endraw %}",
        "{{ recipe }}\r\n {{- inputs }}",
    ],
)
def test_bare_variables_render_as_jinja_renders_them(template):
    base = {"name": r"a\1", "tag": "{{ recipe }}", "digest": None}
    names = {"base": base, "inputs": "01", "recipe": "app"}
    assert templates.render(template, names) == render_in_sandbox(template, names)
