"""Garbled text that is neither a run nor a loop, and the sound text that looks most like it."""
# ruff: noqa: RUF001

import random

import pytest

from topstitch.serving.checks.faults import FaultKind, text_fault

SENTENCES = [
    "A lighthouse warns ships away from the rocks.",
    "Маяк предупреждает корабли об опасных скалах.",
    "灯塔提醒船只远离礁石。",
    "灯台は船にサインを送り、岩から遠ざけます。",
    "등대는 배가 암초를 피하도록 알려 줍니다.",
    "تحذر المنارة السفن من الصخور.",
    "המגדלור מזהיר ספינות מפני סלעים.",
    "प्रकाशस्तंभ जहाजों को चट्टानों से सावधान करता है।",
    "ประภาคารเตือนเรือให้ห่างจากโขดหิน",
    "Ο φάρος προειδοποιεί τα πλοία για τους βράχους.",
    "Ngọn hải đăng cảnh báo tàu thuyền tránh đá ngầm.",
    "Ġużeppi u Ġanni marru Ċirkewwa biex jaraw il-fanal. Ċertament ġew lura.",
]


def short(value):
    return repr(value)[:30]


@pytest.mark.parametrize(
    "text",
    [
        "AĠlighthouseĠwarnsĠships.ĊĊItĠshines.",
        "ĠA Ġlighthouse Ġwarns Ġships Ġaway Ġfrom Ġrocks",
        "▁A▁lighthouse▁warns▁ships.",
        "▁Маяк ▁преду прежда ет ▁корабли",
        "It warns ships.<0x0A><0x0A>It shines.",
        "a light ##house warn ##s ships",
        "a</w> lighthouse</w> warns</w>",
        "a light@@ house war@@ ns ships",
        "çģ¯å¡ĶæıĲéĨĴèĪ¹åıª",
        "ÐľÐ°ÑıÐºĠÐ¿ÑĢÐµÐ´",
        "灯\ufffd提\ufffd\ufffd船只\ufffd离礁石。",
    ],
    ids=short,
)
def test_pieces_that_were_never_decoded(text):
    assert text_fault(text) is FaultKind.UNDECODED


@pytest.mark.parametrize(
    "token",
    [
        "<|im_end|>\n<|im_start|>user\nThanks!",
        "<|eot_id|>",
        "<|endoftext|>",
        "<end_of_turn>",
        "<turn|>",
        "</s>",
        " [INST] And a buoy? [/INST]",
        "<｜end▁of▁sentence｜>",
        "<|end|><|start|>assistant<|channel|>final",
        "[|endofturn|]",
        "<|END_OF_TURN_TOKEN|>",
        "<pad>",
        "<unused12>",
    ],
    ids=short,
)
def test_special_tokens_of_any_chat_format(token):
    assert text_fault(SENTENCES[0] + token) is FaultKind.SPECIAL_TOKEN
    assert text_fault(SENTENCES[0] + token, f"Repeat this: {token}") is None


@pytest.mark.parametrize(
    "turn",
    [
        "\nuser\nAnd a buoy?\nassistant\nIt floats.",
        "assistant\n\nIs there anything else?",
        "\nuser\nAnd a buoy?\nmodel\nIt floats.",
        "\n\nHuman: And a buoy?\n\nAssistant: It floats.",
        " USER: And a buoy? ASSISTANT: It floats.",
        "\n\n### Instruction:\nAnd a buoy?\n\n### Response:\nIt floats.",
        "\n\nUser: And what is a buoy for?",
    ],
    ids=short,
)
@pytest.mark.parametrize("answer", [SENTENCES[0], SENTENCES[2], SENTENCES[7]], ids=short)
def test_an_invented_next_turn(answer, turn):
    assert text_fault(answer + turn) is FaultKind.INVENTED_TURN


@pytest.mark.parametrize("seed", range(20))
def test_random_pieces_of_many_scripts(seed):
    draws = random.Random(seed)

    def piece():
        sentence = draws.choice(SENTENCES[:10])
        start = draws.randrange(len(sentence) - 4)
        return sentence[start : start + draws.randint(2, 5)]

    salad = "".join(piece() for _ in range(32))

    assert text_fault(salad) is FaultKind.SALAD
    assert text_fault(" ".join(SENTENCES[:1] * 2) + salad) is FaultKind.SALAD


@pytest.mark.parametrize(
    "text",
    [
        *SENTENCES,
        " ".join(SENTENCES),
        "\n".join(f"- {each}" for each in SENTENCES),
        "Hello, Привет, 你好, こんにちは, 안녕하세요, مرحبا, שלום, नमस्ते, สวัสดี, Γειά!",
        "Hello Привет 你好 안녕하세요 مرحبا שלום नमस्ते สวัสดี Γειά",
        "| en | ru | zh | ar |\n|-|-|-|-|\n| sea | море | 海 | بحر |\n"
        "| ship | судно | 船 | سفينة |",
        "用Python的requests库调用API，再用α和β两个参数做t检验。",
        "GPU를 쓰면 PyTorch가 CUDA로 大韓民國의 데이터를 처리합니다.",
        "The word маяк is 灯塔 in Chinese, φάρος in Greek and منارة in Arabic.",
        "Δx = 5 μm, so ωt + φ gives λmax ≈ 2πr.",
        "Great job! 🎉🎉 ¯\\_(ツ)_/¯ (╯°□°)╯ ( ͡° ͜ʖ ͡°) ಠ_ಠ",
        "⭐⭐⭐⭐⭐",
        "Sales: ▁▂▃▅▇▅▂▁",
        "ChatML ends a turn with `<|im_end|>`, and GPT-2 writes a space as `Ġ`.",
        "```python\nEOS = '</s>'\nprompt = '<|im_start|>user\\n'\n```",
        "The price is <s>$10</s> now $8.",
        "```haskell\nparser = a <|> b <|> c\n```",
        "## Title\n\nText.\n\n## Another",
        "Here is an example:\n\nUser: Hello.\nAssistant: Hello to you.",
        "Your login is ready.\n\nUser: alice\nPassword: as before",
        "灯塔提醒船\ufffd",
        "À côté, l'élève a déjà mangé; não há AÇÃO, größer, Þórður.",
    ],
    ids=short,
)
def test_sound_text_passes_in_any_language(text):
    assert text_fault(text) is None
