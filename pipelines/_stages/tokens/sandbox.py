"""Run a chat template as transformers does, but within limits of time and memory.

A template comes from a stranger, so it runs in Jinja's sandbox. Its text depends on the
conversation alone: it has no source of chance, and its clock stands still.
"""

import json
import math
import re
import time
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, TemplateSyntaxError, nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment

from pipelines._errors import CleanmixError
from pipelines._stages.tokens.chat_template import OTHER_TEMPLATE, ChatTemplate
from pipelines._stages.tokens.memory import within_memory

MOST_SECONDS = 3.0  # of processor time, for one conversation
MOST_MEMORY = 2**30
MOST_RENDERED = 2**27  # characters
_TODAY = datetime(2024, 7, 26)  # what Llama 3's templates say when they have no clock
_STEPS_UNCHECKED = 32  # a check takes longer than a step
_MOST_DIGITS = 1000
# A string such as "</think>", which a template may look for in a turn.
_TAG = re.compile(r"(?=.*\W)\S{3,}")
GENERATION = ("generation opens", "generation closes")  # variables that no template can name


class UnrenderedError(CleanmixError):
    """The template does not take a conversation. It may take others."""


class _Generation(Extension):
    """`{% generation %}` puts the two variables around its text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        context = nodes.ContextReference()
        names = (nodes.Getitem(context, nodes.Const(name), "load") for name in GENERATION)
        opening, closing = (nodes.Output([name]) for name in names)
        return nodes.Scope([opening, *body, closing]).set_lineno(line)


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(("*", "**"))

    def __init__(self, template: ChatTemplate) -> None:
        extensions = _Generation, loopcontrols
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
        self._name, self._steps, self._deadline = template.name, 0, 0.0
        del self.filters["random"], self.globals["lipsum"]
        self.filters |= {"tojson": _to_json, "timed": self._timed}
        self.globals |= {"raise_exception": _raise, "strftime_now": _TODAY.strftime}
        self.globals |= {name: token for name, token in template.tokens if token is not None}
        self.globals |= {"tools": None, "documents": None, "add_generation_prompt": False}
        self.globals |= dict.fromkeys(GENERATION, "")
        try:
            tree = self.parse(template.source)
            texts = [each.value for each in tree.find_all(nodes.Const)]
            self.tags = {e for e in texts if isinstance(e, str) and _TAG.fullmatch(e)}
            self.takes_tools = any(each.name == "tools" for each in tree.find_all(nodes.Name))
            self.has_generation = tree.find(nodes.ContextReference) is not None
            # Jinja works out constant values as it compiles.
            self._template = within_memory(MOST_MEMORY, lambda: self.from_string(_limited(tree)))
            self._template.globals = {}  # `render` gives them
        except MemoryError as error:
            raise self._stopped(error) from None
        except (TemplateSyntaxError, RecursionError, SyntaxError) as error:
            line = f", line {error.lineno}" if isinstance(error, TemplateSyntaxError) else ""
            raise CleanmixError(
                f"The chat template {self._name}{line}: not valid Jinja: {error!s:.300}"
            ) from None

    def render(self, **variables: Any) -> str:
        self._steps, self._deadline = 0, 0.0
        try:
            # `Template.render` takes longer to merge the variables than a short chat takes to run.
            context = self._template.new_context(self.globals | variables, shared=True)
            chunks = self._template.root_render_func(context)
            text = within_memory(MOST_MEMORY, lambda: "".join(chunks))
            _require_at_most(MOST_RENDERED, len(text), "characters")
            return text
        except (SecurityError, MemoryError) as error:  # never skipped, as machines differ
            raise self._stopped(error) from None
        except Exception as error:  # a template's mistakes are Python's, of any type
            cause = str(error)[:300].rstrip(".") or type(error).__name__
            raise UnrenderedError(f"the chat template {self._name} fails: {cause}.") from None

    def unsafe_undefined(self, obj: Any, attribute: str) -> NoReturn:
        """Jinja would render nothing in its place, and go on."""
        raise SecurityError(f"it tries to leave its sandbox through {attribute!r}")

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._step()
        if isinstance(function, LoopContext):  # a recursive loop is given its next items
            args = tuple(map(self._timed, args))
        return super().call(context, function, *args, **kwargs)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        """Python cannot be stopped within one operation, and one on a long number takes hours."""
        if isinstance(left, int) and isinstance(right, int):
            digits = math.log10(abs(left) or 1) * (right if operator == "**" else 1)
            _require_at_most(_MOST_DIGITS, digits, "digits")
        return super().call_binop(context, operator, left, right)

    def _stopped(self, error: Exception) -> CleanmixError:
        cause = str(error)[:300] or "it runs out of memory"
        return CleanmixError(
            f"the chat template {self._name} was stopped, as {cause}. {OTHER_TEMPLATE}"
        )

    def _timed(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            self._step()
            yield item

    def _step(self) -> None:
        """A call, or a pass of a loop."""
        self._steps += 1
        if not self._steps % _STEPS_UNCHECKED:
            self._deadline = self._deadline or time.thread_time() + MOST_SECONDS
            if time.thread_time() > self._deadline:
                raise SecurityError(f"it runs for over {MOST_SECONDS:g} s on one conversation")


def _limited(tree: nodes.Template) -> nodes.Template:
    """With each pass of each loop timed."""
    for loop in list(tree.find_all(nodes.For)):
        loop.iter = nodes.Filter(loop.iter, "timed", [], [], None, None, lineno=loop.lineno)
    tree.set_environment(tree.environment)  # type: ignore[arg-type]
    return tree


def _require_at_most(most: int, size: float, things: str) -> None:
    if size > most:
        raise SecurityError(f"it makes a value of over {most:,} {things}")


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own escapes HTML and sorts keys."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )
