"""Make a shell script stop at its first failure, in dash, bash and BusyBox alike.

`set -e` alone goes on after `! grep bug file`, after `a && b` and after `a | b` where `a` fails.
Text is only inserted, and never a line break, so the shell's line numbers stay right.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from ast_grep_py import SgNode

from topstitch.syntax.shell import is_parsed, missed_line_end, parse_shell

# The grammar nests these unlike a shell: it reads `a && b 2>&1 | c` as `(a && b) 2>&1 | c`.
_CHAINS = ("list", "pipeline", "redirected_statement", "heredoc_redirect", "negated_command")
_COMPOUNDS = (
    *("if_statement", "for_statement", "c_style_for_statement", "while_statement"),
    *("case_statement", "compound_statement", "subshell", "function_definition"),
)
_BLOCKS = ("do_group", "elif_clause", "else_clause", "case_item")
_SIMPLE = ("command", "test_command", "declaration_command", "unset_command")
_ASSIGNMENTS = ("variable_assignment", "variable_assignments")
_JUMPS = ("exit", "return", "continue", "break", "false")
_TIDYING = ("rm", "rmdir", "unlink", "mkdir", ".", "source", "export", "unset")
_GREPS = ("grep", "egrep", "fgrep", "zgrep", "pgrep")
_READS_STATUS = re.compile(r"\$\{?(\?|PIPESTATUS)")
_SETS_ERREXIT = re.compile(r"set\s.*?(?<!\S)([-+])(?:[a-z]*e|[a-z]*o\s+errexit)")
# dash has no `pipefail`, and that option would fail `yes | head`. So each stage reports its number,
# its status and the highest status allowed to this shell function. A stage that ends after a later
# one has lost its reader, so its status is ignored.
_CHECK_STAGES = (
    "topstitch_stages() { latest=0 result=0; while read -r stage status fine; do "
    "[ $stage -lt $latest ] && continue; latest=$stage; [ $status -le $fine ] || result=$status; "
    "done; return $result; }; "
)


def with_failures_checked(script: str) -> str:
    """Rewrite a script so that it exits at the first failure that it does not handle."""
    if not re.search(r"[\n;&|({]", script.strip()):
        return script
    program = parse_shell(script)
    if not is_parsed(program):
        return f"set -e; {script}"
    if (missed := missed_line_end(program, script)) is not None:
        return with_failures_checked(f"{script[:missed]};{script[missed:]}")
    rewriter = _Rewriter(script)
    statements = list(_statements(program))
    rewriter.check_block(statements, is_whole_script=True)
    needs_errexit = len(statements) > 1 or program.find(any=[{"kind": k} for k in _COMPOUNDS])
    return ("set -e; " if needs_errexit else "") + rewriter.text()


@dataclass
class _PipelineStage:
    """One command of a pipeline, with its redirections."""

    node: SgNode
    end: int

    @property
    def start(self) -> int:
        return self.node.range().start.index


@dataclass
class _Pipeline:
    """The commands of one shell pipeline, with the operator that leads to it."""

    operator: str = ""  # The `&&` or `||` before it.
    is_negated: bool = False
    stages: list[_PipelineStage] = field(default_factory=list)


class _Rewriter:
    """Collects the text to insert into a script so that its failures stop it."""

    def __init__(self, script: str):
        self._script = script
        self._insertions: list[tuple[int, str]] = []  # In the order of their positions.
        self._is_checking = True  # False after `set +e`.
        self._has_pipes = False
        unused = (n for n in "9876543" if not re.search(rf"\b{n}[<>]|[<>]&{n}\b", script))
        self._descriptors = list(unused)[:2]

    def text(self) -> str:
        """Return the script with all insertions, after the helper that checks pipelines if
        needed.
        """
        pieces, done = [_CHECK_STAGES if self._has_pipes else ""], 0
        for position, new in self._insertions:
            pieces += [self._script[done:position], new]
            done = position
        return "".join(pieces) + self._script[done:]

    def check_block(self, statements: Sequence[SgNode], is_whole_script: bool = False) -> None:
        """Add failure checks to each statement of a block, honouring `set +e` and uses of `$?`."""
        for statement, following in zip_longest(statements, statements[1:]):
            if option := _SETS_ERREXIT.match(statement.text()):
                self._is_checking = option[1] == "-"
            chain, after = _chain(statement), statement.next()
            if not chain or (after and after.kind() == "&"):
                continue
            start, end = statement.range().start.index, chain[-1].stages[-1].end
            if self._is_checking and following and _starts_by_reading_status(following):
                # In this form a statement may fail, and its status is kept.
                self._insertions += [(start, "{ "), (end, "; } && :")]
            elif self._is_checking and [_name(each) for each in chain] in (["."], ["source"]):
                # Scripts that set up an environment, such as oneAPI's, are not written for `-e`.
                restored = "; topstitch_status=$?; set -e; (exit $topstitch_status)"
                self._insertions += [(start, "set +e; "), (end, restored)]
            else:
                self._check_chain(chain, is_last=is_whole_script and following is None)

    def _check_chain(self, chain: Sequence[_Pipeline], is_last: bool) -> None:
        """Add checks to an `&&`/`||` chain, for the failures that `set -e` ignores."""
        required = _required(chain) if self._is_checking else []
        for pipeline in chain:
            is_required = any(pipeline is each for each in required) and not pipeline.is_negated
            if is_required and len(pipeline.stages) > 1 and len(self._descriptors) == 2:
                self._check_stages(pipeline.stages)
            else:
                for stage in pipeline.stages:
                    self._check_inside(stage.node)
        escapes = chain[-1].is_negated or (chain[-1].operator == "&&" and not _is_guard(chain))
        if escapes and self._is_checking and not is_last:
            # Unlike `|| exit`, this does nothing in a function that is called as a condition.
            self._insertions.append((chain[-1].stages[-1].end, "; (exit $?)"))

    def _check_stages(self, stages: Sequence[_PipelineStage]) -> None:
        """Wrap a pipeline so that it fails when any stage does, not only the last."""
        output, reports = self._descriptors
        self._has_pipes = True
        self._insertions.append((stages[0].start, "{ ( "))
        for number, stage in enumerate(stages):
            later = stages[number + 1 :]
            report = f"echo {number} $? {self._highest_fine_status(stage, later)} >&{reports}"
            self._insertions.append((stage.start, f"{{ trap '{report}' EXIT; ( "))
            self._check_inside(stage.node)
            shown = "" if later else f" >&{output}"
            closing = f" ){shown} {reports}>&- {output}>&-; }}"
            self._insertions.append((stage.end, closing))
        # Not in braces, whose redirection BusyBox undoes before it runs a trap.
        ending = f" ) {reports}>&1 | topstitch_stages; }} {output}>&1"
        self._insertions.append((stages[-1].end, ending))

    def _highest_fine_status(self, stage: _PipelineStage, later: Sequence[_PipelineStage]) -> int:
        """The highest exit status of a pipeline stage that does not count as a failure.

        A `grep` that feeds a filter may match nothing. A command whose errors are piped to `grep`
        is expected to fail.
        """
        searches = (each for each in later if _program(each.node) in _GREPS)
        is_searched = any(not re.search(r"\s-\w*v", each.node.text()) for each in searches)
        if is_searched and re.search(r"2>&1|\|&", self._script[stage.start : later[0].start]):
            return 255
        is_filter = any(_program(each.node) not in ("cat", "tee") for each in later)
        return int(is_filter and _program(stage.node) in _GREPS)

    def _check_inside(self, node: SgNode) -> None:
        """Add failure checks to the statements inside a compound command or a function."""
        if node.kind() not in (*_COMPOUNDS, *_BLOCKS):
            return
        if node.kind() == "function_definition":
            self._check_chain(_chain(node.field("body") or node.children()[-1]), is_last=True)
            return
        self.check_block(list(_statements(node)))
        for block in node.children():
            if block.kind() in _BLOCKS:
                self._check_inside(block)


def _statements(block: SgNode) -> Iterator[SgNode]:
    """Yield the statements directly inside a block, without its conditions."""
    is_body = block.kind() not in ("if_statement", "elif_clause", "while_statement")
    is_body &= block.kind() != "c_style_for_statement"
    for child in block.children():
        is_body |= child.kind() == "then"
        if is_body and child.kind() in (*_CHAINS, *_COMPOUNDS, *_SIMPLE, *_ASSIGNMENTS):
            yield child


def _chain(statement: SgNode) -> list[_Pipeline]:
    """Split a statement into its pipelines, at `&&` and `||`."""
    chain, is_new_stage = [_Pipeline()], True
    for part in _parts(statement):
        kind, end = part.kind(), part.range().end.index
        if kind in ("&&", "||"):
            chain.append(_Pipeline(kind))
        elif kind == "!":
            chain[-1].is_negated = True
        elif is_new_stage:
            chain[-1].stages.append(_PipelineStage(part, end))
        elif kind not in ("|", "|&"):
            chain[-1].stages[-1].end = end
        is_new_stage = kind in ("&&", "||", "!", "|", "|&")
    return chain if all(each.stages for each in chain) else []


def _parts(node: SgNode) -> Iterator[SgNode]:
    """Flatten a chain into its commands, redirections and operators, in source order."""
    if node.kind() in _CHAINS:
        for child in node.children():
            yield from _parts(child)
    elif node.kind() not in ("comment", "heredoc_body", "heredoc_end") and node.text().strip():
        yield node


def _required(chain: Sequence[_Pipeline]) -> Sequence[_Pipeline]:
    """The pipelines of a chain that must succeed, as opposed to those that are conditions."""
    *before, last = chain
    if not before:
        return chain
    is_condition = _is_guard(chain) if last.operator == "&&" else _name(last) not in _JUMPS
    return [last] if is_condition else [*_required(before), last]


def _is_guard(chain: Sequence[_Pipeline]) -> bool:
    """Whether `&&` stands for `if`, as in `grep -q bug f && exit 1` or `[ -e f ] && rm f`."""
    *before, last = chain
    if _name(last) in _JUMPS or last.stages[0].node.kind() in _ASSIGNMENTS:
        return True
    return _name(last) in _TIDYING and all(_name(each) in ("[", "[[", "test") for each in before)


def _name(pipeline: _Pipeline) -> str:
    """The program of a single command; for a group in braces, the last one in it."""
    node = pipeline.stages[0].node
    if len(pipeline.stages) > 1 or pipeline.is_negated:
        return ""
    grouped = list(_statements(node)) if node.kind() in ("compound_statement", "subshell") else []
    return _program(grouped[-1] if grouped else node)


def _program(node: SgNode) -> str:
    """Return the base name of the program that a shell command runs."""
    name = node.field("name") if node.kind() == "command" else None
    return (name or node).text().split()[0].rpartition("/")[2]


def _starts_by_reading_status(statement: SgNode) -> bool:
    """Whether a statement's first line reads the previous command's exit status."""
    return bool(_READS_STATUS.search(statement.text().partition("\n")[0]))
