"""Chat templates in the styles of published ones, and conversations. All are model-written."""

import json
import random

from support.tokens import added, starter

SPECIAL = ["<|im_start|>", "<|im_end|>", "<s>", "<|header|>", "<|/header|>", "<|eot|>"]
SPECIAL += ["<turn>", "</turn>", "[INST]", "[/INST]", "[CALLS]", "</s>"]

# Each marks what should be trained on. `unmarked` takes that out, as most real ones have none.
TEMPLATES = {
    "chatml": """\
{% if messages[0].role != 'system' %}<|im_start|>system
You are a small model.<|im_end|>
{% endif %}
{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' }}
{%- if m.role == 'assistant' %}{% generation %}{{ m.content + '<|im_end|>' }}{% endgeneration %}
{%- else %}{{ m.content + '<|im_end|>' }}{% endif %}{{ '\\n' }}{% endfor %}
{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}""",
    "llama": """\
{{ bos_token }}{% for m in messages %}{{ '<|header|>' + m.role + '<|/header|>\\n\\n' }}
{%- if m.role == 'assistant' %}{% generation %}{{ m.content | trim }}<|eot|>{% endgeneration %}
{%- else %}{{ m.content | trim }}<|eot|>{% endif %}{% endfor %}
{% if add_generation_prompt %}{{ '<|header|>assistant<|/header|>\\n\\n' }}{% endif %}""",
    "gemma": """\
{{ bos_token }}{% set has_system = messages[0].role == 'system' %}
{% for m in messages[has_system | int:] %}
{% if (m.role == 'user') != loop.index is odd %}{{ raise_exception('Roles must alternate') }}
{% endif %}
{% if m.role == 'user' %}<turn>user
{{ messages[0].content + '\\n\\n' if has_system and loop.first }}{{ m.content | trim }}</turn>
{% else %}<turn>model
{% generation %}{{ m.content | trim }}</turn>{% endgeneration %}{{ '\\n' }}{% endif %}
{% endfor %}
{% if add_generation_prompt %}{{ '<turn>model\\n' }}{% endif %}""",
    "mistral": """\
{{ bos_token }}{% set users = messages | selectattr('role', 'eq', 'user') | list %}
{% for m in messages if m.role != 'system' %}
{% if m.role == 'user' %}[INST]
{{- messages[0].content + '\\n\\n' if messages[0].role == 'system' and m is sameas users[-1] }}
{{- m.content }}[/INST]
{%- else %}{% generation %}{{ m.content + eos_token }}{% endgeneration %}{% endif %}
{% endfor %}""",
    "plain": """\
{% for m in messages %}{{ '### ' + m.role | title + ': ' }}
{%- if m.role == 'assistant' %}{% generation %}{{ m.content.strip() + ' END' }}{% endgeneration %}
{%- else %}{{ m.content.strip() + ' END' }}{% endif %}{% endfor %}""",
    "thinking": """\
{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' }}
{%- if m.role == 'assistant' %}{% generation %}
{% set said = m.content.split('</think>') %}
{% if loop.last %}{{ '<think>' + (said[0].split('<think>')[-1] if said[1:] else '') | trim }}
{{- '</think>\\n' }}{% endif %}{{ said[-1].lstrip('\\n') + '<|im_end|>' }}{% endgeneration %}
{%- else %}{{ m.content + '<|im_end|>' }}{% endif %}{{ '\\n' }}{% endfor %}
{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}""",
}

_BITS = ["river", " stone", " assistant", "user", "\n", "\n\n", " ", "  7", "é", "中文", "!", "😀"]


def unmarked(template):
    # The tags stay as empty statements, because white space beside a tag is trimmed.
    return template.replace("endgeneration", "endif").replace("generation %}", "if true %}")


def conversations(count, seed=0):
    """With white space at the edges of turns, words that are roles, thoughts and empty turns."""
    rng = random.Random(seed)

    def text():
        return "".join(rng.choices(_BITS, k=rng.randint(0, 8)))

    def conversation(number):
        turns = [{"role": "system", "content": f"be {text()}"}] * (rng.random() < 0.3)
        for _ in range(rng.randint(1, 3)):
            thought = f"<think>\n{text()}\n</think>\n" * (rng.random() < 0.2)
            turns.append({"role": "user", "content": f"{text()}{number}{text()}"})
            turns.append({"role": "assistant", "content": thought + text()})
        turns[-1]["content"] += "done" + text()
        return turns

    return [conversation(number) for number in range(count)]


def with_chats(project, rows, template="chatml", steps=2, **keys):
    """Give the project a source "chat", a tokenizer for it, and a mix "main" in rows of 255."""
    tables = starter()
    first = max(tables["model"]["vocab"].values()) + 1
    tables["added_tokens"] += [added(first + n, t, special=True) for n, t in enumerate(SPECIAL)]
    (project.folder / "tokenizer.json").write_text(json.dumps(tables))
    config = {"bos_token": "<s>", "eos_token": {"__type": "AddedToken", "content": "</s>"}}
    config["chat_template"] = TEMPLATES.get(template, template)
    (project.folder / "tokenizer_config.json").write_text(json.dumps(config))
    rows = [row if isinstance(row, dict) else {"messages": row} for row in rows]
    project.source("chat", rows, **{"messages": "messages", "max_epochs": 1000} | keys)
    project.tables["batch"] = {"rows": 4, "seq_len": 255}
    project.mix("main", steps, {"chat": 1})
    return project
