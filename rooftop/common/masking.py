"""Hiding the keys, tokens and passwords in a command line. Mask before cutting: a cut secret is hard to recognise."""

import re
from collections.abc import Sequence

MASK = "REDACTED"

# A name is a secret's if it ends in one of these words: --hf-token, OPENAI_API_KEY, db.password, apiKey.
_SECRET_ENDING = re.compile(
    r"(^|_)(key|hft|pass|pw|pwd|pat|bearer|auth|authorization|cookie|sig|signature|access_key_id)$"
    r"|(token|password|passwd|passphrase|secret|credential|(api|access|secret|auth)_?key)$"
    r"|(password|secret|credential|(api|access|auth)_?(key|token))s$"
)
# In machine learning, many keys, tokens and passes are no secrets. The word before them tells which.
_HARMLESS_ENDING = re.compile(
    r"(^|_)(bos|eos|eot|pad|unk|sep|cls|mask|stop|start|end|special|image|video|audio|placeholder|first|last|next"
    r"|per|max|min|num|new)_token$"
    r"|(^|_)(text|input|output|label|target|prompt|response|image|caption|content|json|jsonl|column|sort|metric)_key$"
    r"|(^|_)(forward|backward|single|one|two|multi)_pass$"
    r"|^no_|^pwd$"
)
_WORD_BREAK = re.compile(r"[-.]+|(?<=[a-z])(?=[A-Z])")

_NAME = r"[\w.-]{1,100}"
_QUOTE = r"""\\?["']"""
_FLAG = re.compile(r"--|-[A-Za-z](\s|$)")
_SWITCH_VALUES = ("", "true", "false", "none", "null")
_SCRIPT_FLAG = re.compile(r"-[a-z]*c")  # bash -c, bash -lc, python -c
_NEXT_SETTING = rf",\s*(?:{_QUOTE})?{_NAME}(?:{_QUOTE})?\s*[=:]"  # as in token=X,dtype=bf16
_SETTING = re.compile(rf"(\+*({_NAME})=)(.*?)(?={_NEXT_SETTING}|\Z)", re.DOTALL)

# Inside one word, such as a shell's script or JSON, a name stands before =, a colon or, if it is a flag, a space.
_NAME_IN_TEXT = re.compile(
    rf"(?<![\w.-])({_NAME})(?:(?:{_QUOTE})?\s*(?:=(?!=)|:(?!/))[ \t]*|(?P<spaced>(?:\s|\\\n)+))"
    r"(?i:(?:Bearer|Basic|Token) +)?"
)
_QUOTED = r"""\\".*?\\"|"(?:\\.|[^"\\])*"|'[^']*'"""
_UNQUOTED = rf"""\\[^"']|(?!{_NEXT_SETTING})[^\s"'\\;&|)}}]"""
# A value ends before a quote that closes something around it. One whose own quote never closes takes all the rest.
_VALUE_IN_TEXT = re.compile(
    rf"""(?={_QUOTED}|{_UNQUOTED})(?:{_QUOTED}|(?:{_UNQUOTED})(?!["']\s))*(?:{_UNQUOTED})?|{_QUOTE}.*""", re.DOTALL
)
_LIST_IN_TEXT = re.compile(r"\[[^\]]{1,2000}\]")
_FURTHER_VALUES = re.compile(rf"(?: +(?!{_FLAG.pattern})(?:{_QUOTED}|{_UNQUOTED})+)*")
# A name this near the end of a masked value is still looked at, since quotes that were misread may have swallowed it.
_OVERLAP = 200

# -p is often a port, a prompt or a partition, so it names a password only after these commands.
_PASSWORD_FLAG = r"\b(?:sshpass|(?:docker|podman|skopeo|registry|az|oc) +login\b[^|;&\n]{0,200}?) +-p"
_ENDS_IN_PASSWORD_FLAG = re.compile(rf"{_PASSWORD_FLAG}\Z")

# These are secrets wherever they stand. The first group of each is kept.
_SECRETS = (
    re.compile(r"(://)[^\s/:]*:(?!\d+[/?,])(?:(?!://)[^\s@])*(?:@[^\s/@,]*)*(?=@)"),  # a URL's user and password
    re.compile(r"(https?://)[^\s/:?@]+(?=@)"),  # a token in the place of its user
    re.compile(r"(\bcurl\s[^|;&]{0,2000}?(?<=\s)(?:-u|--user)[ =]?[^\s:]+:)[^\s'\"]+"),
    re.compile(rf"({_PASSWORD_FLAG} +)(?:{_VALUE_IN_TEXT.pattern})"),
    re.compile(r"(hooks\.slack\.com/\w+/|discord(?:app)?\.com/api/webhooks/)[\w/-]+"),
    re.compile(r"(\bBearer +)[\w.~+/=-]+"),
    re.compile(r"(\bwandb +login +(?:--[\w-]+ +)*)\w[\w-]*"),
    re.compile(r"(^|[^\w-])(?:hf_|gh[pousr]_)[A-Za-z0-9]{30,}"),  # Hugging Face and GitHub
    re.compile(r"(^|[^\w-])(?:sk-|github_pat_|glpat-|nvapi-|wandb_v1_|xox[abp]-|AIza)[\w-]{20,}"),
    re.compile(r"(^|[^\w-])eyJ[\w-]+\.[\w-]+\.[\w-]+"),  # a JSON Web Token
)


def _names_a_secret(name: str) -> bool:
    words = _WORD_BREAK.sub("_", name).lower().strip("_0123456789")
    return bool(_SECRET_ENDING.search(words)) and not _HARMLESS_ENDING.search(words)


def _takes_several(flag: str, command: str) -> bool:
    """vLLM's --api-key is followed by any number of keys, as is a flag in the plural."""
    return flag.endswith("keys") or (flag in ("--api-key", "--api_key") and "vllm" in command)


def _is_switch(value: str) -> bool:
    """A value such as that of --use-auth-token True holds no secret."""
    return value.lower() in _SWITCH_VALUES


def _end_of_secret(named: re.Match[str]) -> int | None:
    """Returns where the value after this name ends, or None if it is no secret."""
    text, start = named.string, named.start()
    if not _names_a_secret(named[1]):
        return None
    if named["spaced"] and (not named[1].startswith("-") or _FLAG.match(text, named.end())):
        return None
    opens_a_quote = text[start - 1 : start] in ("'", '"') and text[named.end(1)] in "=:"
    opens_a_script = _SCRIPT_FLAG.fullmatch(text[max(0, start - 12) : start - 1].rstrip().rpartition(" ")[2])
    if opens_a_quote and not opens_a_script and (word := _VALUE_IN_TEXT.match(text, start - 1)):
        return word.end() - word[0].endswith(text[start - 1])  # as in '--password=two words'
    value = _VALUE_IN_TEXT.match(text, named.end())
    if not value or _is_switch(value[0]):
        return None
    further = named["spaced"] and _takes_several(named[1], text) and _FURTHER_VALUES.match(text, value.end())
    return max(each.end() for each in (value, further, _LIST_IN_TEXT.match(text, named.end())) if each)


def masked_text(text: str) -> str:
    """Masks a command line that is not split into words, or a message that may hold a URL."""
    for secret in _SECRETS:
        text = secret.sub(rf"\1{MASK}", text)
    pieces, copied = [], 0
    for named in _NAME_IN_TEXT.finditer(text):
        if copied - named.end() < _OVERLAP and (end := _end_of_secret(named)):
            if named.end() >= copied:
                pieces += [text[copied : named.end()], MASK]
            copied = max(copied, end)
    return "".join([*pieces, text[copied:]])


def _masked_word(word: str) -> str:
    """In a word of its own, the value of NAME=VALUE may hold spaces and quotes."""
    setting = _SETTING.match(word)
    if setting and _names_a_secret(setting[2]) and not _is_switch(setting[3]):
        return setting[1] + MASK + masked_text(word[setting.end() :])
    return masked_text(word)


def masked(words: Sequence[str]) -> list[str]:
    """Masks a command's arguments, and keeps their number."""
    command = " ".join(words)
    result: list[str] = []
    flag = ""  # the word that this one follows, or whose list it continues
    for word in words:
        is_value = bool(re.fullmatch(_NAME, flag)) and flag.startswith("-") and not _FLAG.match(word)
        if is_value and _names_a_secret(flag) and not _is_switch(word):
            result.append(MASK)
            if _takes_several(flag, command):
                continue
        elif flag == "-p" and _ENDS_IN_PASSWORD_FLAG.search(" ".join(result)):
            result.append(MASK)
        elif flag in ("-u", "--user") and "curl" in command and ":" in word:
            result.append(f"{word.partition(':')[0]}:{MASK}")
        else:
            result.append(masked_text(word) if _SCRIPT_FLAG.fullmatch(flag) else _masked_word(word))
        flag = word
    return result
