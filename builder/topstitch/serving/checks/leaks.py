"""Detect what leaks into an answer's text: raw tokens, special tokens and invented turns."""

import re

# Code and quotations may well mention any of these.
_QUOTED = re.compile(
    r"^ *```[^\n]*\n.*?\n *```|(?<!`)`[^`\n]{1,80}`(?!`)|([\"'])[^\s\"']{1,40}\1",
    re.DOTALL | re.MULTILINE,
)

# Byte-level vocabularies write a space as Ġ and a line end as Ċ, and SentencePiece a space as ▁.
# Maltese has Ġ and Ċ too, but only first or after a capital, and often doubled; charts have ▁.
_GLUED_SPACE = re.compile(
    r"(?<=[a-zà-ÿ\u0370-\u1fff\u3040-\ud7ff\d.,:;!?)*])[ĠĊ]|(?<![A-Z][ĠĊ])(?<=[ĠĊ])[ĠĊ]"
    r"|(?<=[A-Z])Ġ(?=[A-Z]{2,}Ġ[A-Z])|(?<=[A-Z]{3})Ġ(?=[A-Z]{3})|▁(?=[^\s▀-▟|\]])"
)
_LEADING_SPACE = re.compile(r"(?<!\S)[ĠĊ]")
# Bytes as SentencePiece names them, and the joints of WordPiece, CLIP and subword-nmt.
_PIECE = re.compile(r"<0x[0-9A-F]{2}>|(?<=\w )##(?=[a-z])|(?<=\S)</w>|(?<=[a-z])@@ ")
# The bytes of UTF-8, each shown as a character: ä½ł for 你.
_TRAIL = "[\x80-\x9f\xa1-\xbf\u0122-\u0143]"
_RAW_BYTES = re.compile(
    f"[ÂÃ]{_TRAIL}|â€|(?:[Ä-ß]{_TRAIL}){{3}}|[à-ï]{_TRAIL}{{2}}|[ð-ô]{_TRAIL}{{3}}"
)
# A sound answer ends in one of these where `max_tokens` cuts a character in two.
_BROKEN_CHARACTER = re.compile(r"\ufffd(?!\ufffd*\s*$)")

_SPECIAL_TOKEN = re.compile(
    # ChatML, Llama 3, Phi, DeepSeek, gpt-oss... GLM's vision models box sound answers in two.
    r"<[|\uff5c](?!(?:begin|end)_of_box)/?\w[\w▁.:\- ]{0,40}[|\uff5c]>"
    r"|<\|[a-z_]{3,30}>|<[a-z_]{3,30}\|>|\[\|\w{1,30}\|\]"  # Gemma 4, EXAONE.
    r"|<(?:start|end|begin)_of_\w{1,20}>|<(?:seed:)?(?:bos|eos|pad|unk|sop|eop|eoa|eod|eoh|eom)>"
    r"|<(?:unused|extra_id_|reserved_|SPECIAL_)\d+>|<</?SYS>>|\[e~\[|\]~!?b[\[\]]"
    r"|\[/?(?:INST|SYSTEM_PROMPT|TOOL_CALLS|TOOL_RESULTS|AVAILABLE_TOOLS)\]"
    r"|\[(?:gMASK|PAD\d*|UNK|SEP|CLS|[BE]OS|unused\d+)\]|<[BE]OS_TOKEN>|◁/?\w{1,20}▷"
    r"|<role>[A-Z]{4,12}</role>|assistant(?:final|analysis|commentary)"
    r"|</?s>"
)
_STRUCK_OUT = re.compile(r"<s>[^<\n]{1,200}</s>(?=.)")

# Sentence ends of Latin, CJK, Indic, Arabic, Armenian, Ethiopic, Khmer and Burmese text.
_STOP = r"[.!?\u3002\uff01\uff1f\u0964\u0965\u061f\u06d4\u0589\u1362\u17d4\u104b]"
# What is left of a turn's header when its special tokens are skipped.
_BARE_HEADER = re.compile(
    rf"{_STOP}\s{{0,4}}(?:user|assistant)\n\s*\S"
    r"|^user\n.{1,2000}?(?<![\w ])(?:assistant|model)$",
    re.DOTALL | re.MULTILINE,
)
_COLON = r"\**[:\uff1a]"
_USER_LABEL = re.compile(
    rf"(?:^|(?<={_STOP}) ?)(?:### ?Instruction|(?:### ?|\*\*)?"
    rf"(?:user|human|用户|用戶|ユーザー|사용자|пользователь|usuario|utilisateur|benutzer)){_COLON}",
    re.MULTILINE | re.IGNORECASE,
)
_ASSISTANT_LABEL = re.compile(
    rf"(?:### ?Response|\b(?:AI|(?i:assistant|ассистент|помощник|asistente|assistent))"
    rf"|助手|アシスタント|어시스턴트){_COLON}"
)
_LAST_QUESTION = re.compile(r"\s*[^\n]{8,}[?\uff1f\u061f]\s*")
# Also after code or an emoji, and in Thai and Lao, which have no full stop.
_ENDS_A_SENTENCE = re.compile(
    rf"(?:{_STOP}[\"\u201d)*]*|[`\u0e01-\u0edf\u2600-\u27bf\U0001f300-\U0001faff])\s*$"
)
_WANTS_TURNS = re.compile(r"dialog|conversation|transcript|\bchat|role.?play|assistant", re.I)

_TOOL_MARKUP = re.compile(
    r"</?(?:\w+:)?(?:tool_?calls?|function_calls?|tool_use|invoke|arg_key|arg_value)\b"
    r"|</?(?:function|parameter)[=>]|\[TOOL_CALLS\]|\[ARGS\]|\bto=functions\.|\bfunctools\["
    r"|<[|\uff5c][^<>]{0,30}(?:tool|python_tag|DSML|action)",
    re.IGNORECASE,
)


def has_undecoded_pieces(text: str, prompt: str = "") -> bool:
    """Whether the text holds raw tokenizer pieces or badly decoded bytes.

    A kind of piece that the prompt also holds is ignored, since the answer may be about it.
    """
    text, words = _QUOTED.sub(" ", text), len(text.split())
    least = {
        _GLUED_SPACE: 2 if words > 1 else 1,
        _LEADING_SPACE: max(5, 0.6 * words),
        _PIECE: 2 if words > 1 else 1,
        _RAW_BYTES: 2,
        _BROKEN_CHARACTER: 3,
    }
    return any(
        len(pattern.findall(text)) >= count and not pattern.search(prompt)
        for pattern, count in least.items()
    )


def has_special_token(text: str, prompt: str = "") -> bool:
    """Whether the text holds a special token that is neither quoted nor in the prompt."""
    tokens = _SPECIAL_TOKEN.findall(_STRUCK_OUT.sub(" ", _QUOTED.sub(" ", text)))
    return any(token not in prompt for token in tokens)


def has_invented_turn(text: str, prompt: str = "") -> bool:
    """Whether the answer ends and the model goes on to play the user."""
    if _WANTS_TURNS.search(prompt):
        return False
    text = _QUOTED.sub("`", text)
    if _BARE_HEADER.search(text):
        return True
    # A dialogue that is itself the answer comes first, or after a colon or a title.
    label = _USER_LABEL.search(text)
    return bool(
        label
        and _is_an_answer(text[: label.start()])
        and (
            _ASSISTANT_LABEL.search(text, label.end())
            or _LAST_QUESTION.fullmatch(text, label.end())
        )
    )


def _is_an_answer(text: str) -> bool:
    """Whether the text ends like a finished answer rather than a title.

    A sentence without a full stop counts too, unless a blank line follows it.
    """
    return bool(_ENDS_A_SENTENCE.search(text) or re.search(r"(?m)^\w+(?: \w+){4,}\n\Z", text))


def has_tool_markup(text: str, function: str) -> bool:
    """Whether the text holds a call to `function`, or what a model writes around one."""
    name = re.escape(function)
    bare_call = rf"[\"']name[\"']\s*:\s*[\"']{name}|\b{name}\s*(?:\{{|\(\s*\w+\s*=)"
    return bool(_TOOL_MARKUP.search(text) or re.search(bare_call, text))
