"""Find the chat template that renders a recipe's conversations, where transformers would look."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pipelines._errors import CleanmixError, did_you_mean
from pipelines._recipe.model import TokenizerSpec
from pipelines._storage.hub import Hub
from pipelines._storage.listing import model_files
from shards._tokenizer import CONFIG_FILE, read_config

CHATML_TOKENS = ("<|im_start|>", "<|im_end|>")
CHATML = r"""{%- if tools %}
    {{- '<|im_start|>system\n<tools>\n' ~ tools | tojson ~ '\n</tools><|im_end|>\n' }}
{%- endif %}
{%- for message in messages %}
    {{- '<|im_start|>' ~ message['role'] ~ '\n' }}
    {%- if 'reasoning_content' in message and message['reasoning_content'] %}
        {{- '<think>\n' ~ message['reasoning_content'] ~ '\n</think>\n\n' }}
    {%- endif %}
    {%- if message['role'] == 'tool' and message['content'] is not string %}
        {{- message['content'] | tojson }}
    {%- else %}
        {{- message['content'] or '' }}
    {%- endif %}
    {%- if 'tool_calls' in message and message['tool_calls'] %}
        {%- for call in message['tool_calls'] %}
            {%- set function = call['function'] or call %}
            {%- set arguments = function['arguments'] or {} %}
            {{- '\n' if message['content'] or not loop.first else '' }}
            {{- '<tool_call>\n{"name": ' ~ function['name'] | tojson ~ ', "arguments": ' }}
            {{- arguments if arguments is string else arguments | tojson }}
            {{- '}\n</tool_call>' }}
        {%- endfor %}
    {%- endif %}
    {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\n' }}
{%- endif %}
"""
OTHER_TEMPLATE = (
    "You can name a template under [tokenizer], as a file or as the built-in ChatML, which renders "
    'every part of a turn:\nchat_template = "chatml"'
)

_TEMPLATE_FILE = "chat_template.jinja"
_OLD_TOKENS_FILE = "special_tokens_map.json"
_TOKEN_VARIABLE = re.compile(r"\b\w+_token\b")


@dataclass(frozen=True)
class ChatTemplate:
    name: str = field(compare=False)  # for messages
    source: str
    tokens: tuple[tuple[str, str | None], ...]  # the value of each, such as `bos_token`, in use

    @property
    def config(self) -> dict[str, str | None]:
        """What tokenizer_config.json must hold for transformers to render the same text."""
        return {**dict(self.tokens), "chat_template": self.source}


def find_template(spec: TokenizerSpec, folder: Path, home: Path, hub: Hub) -> ChatTemplate:
    """`folder` is the recipe's, and `home` the tokenizer's."""
    if spec.python:
        raise CleanmixError(
            "`messages` needs a tokenizer.json, to tell which tokens a turn has. With a tokenizer "
            "in Python, lay the turns out with `text` and `special` instead."
        )
    paths = {name: home / name for name in (_OLD_TOKENS_FILE, CONFIG_FILE, _TEMPLATE_FILE)}
    if spec.repo and spec.revision:
        listed = model_files(spec.repo, spec.revision, hub)
        paths = {file.name: hub.fetch(file) for file in listed if file.name in paths}
    texts = {name: _read(path) for name, path in paths.items() if path.exists()}
    config: dict[str, Any] = {"eos_token": spec.eos, "bos_token": spec.bos}
    for name in (_OLD_TOKENS_FILE, CONFIG_FILE):
        try:
            config |= json.loads(texts.get(name, "{}"))
        except (ValueError, TypeError) as error:
            raise CleanmixError(f"{paths[name]} is not a JSON object: {error}.") from None
    if isinstance(named := config.get("extra_special_tokens"), dict):
        config |= named
    if spec.chat_template == "chatml":
        return _template("chatml", CHATML, config)
    if spec.chat_template:
        if not (path := folder / Path(spec.chat_template).expanduser()).is_file():
            hint = did_you_mean(
                path.name, ["chatml", *(e.name for e in path.parent.glob("*.jinja"))]
            )
            raise CleanmixError(f"tokenizer.chat_template: there is no {path}. {hint}")
        return _template(spec.chat_template, _read(path), config)
    source = texts.get(_TEMPLATE_FILE) or config.get("chat_template")
    if isinstance(source, list):  # several, each with a name
        source = next((e.get("template") for e in source if e.get("name") == "default"), None)
    if not source or not isinstance(source, str):
        raise CleanmixError(
            f"`messages` needs a chat template, and the tokenizer {spec.repo or spec.path} has "
            f"none. {OTHER_TEMPLATE}"
        )
    return _template(f"of {spec.repo or spec.path}", source, config)


def built_template(folder: Path) -> ChatTemplate:
    """That of a mix. One that has no conversations gives a template that renders nothing."""
    config = read_config(folder)
    return _template(f"of {folder}", config.get("chat_template", ""), config)


def _template(name: str, source: str, config: dict[str, Any]) -> ChatTemplate:
    tokens = []
    for key in sorted(config.keys() & _TOKEN_VARIABLE.findall(source)):
        # Older versions of transformers save a token as an object.
        token = config[key].get("content") if isinstance(config[key], dict) else config[key]
        if isinstance(token, str | None):  # and not a switch, such as `add_bos_token`
            tokens.append((key, token))
    return ChatTemplate(name, source, tuple(tokens))


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise CleanmixError(f"{path} is not UTF-8. Save it as that.") from None
    except OSError as error:
        raise CleanmixError(f"Cannot read {path}: {error.strerror}.") from None
