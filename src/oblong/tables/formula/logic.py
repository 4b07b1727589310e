"""R's precedence for ``&``, ``|`` and ``!`` inside a term, where Python's would bind them first."""

import ast
import io
import tokenize
from functools import lru_cache, reduce

_WORDS = {"&": "and", "|": "or", "&&": "and", "||": "or"}


class _AsOperators(ast.NodeTransformer):
    """``and``, ``or`` and ``not`` as the operators that work on whole columns."""

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        operator = ast.BitAnd() if isinstance(node.op, ast.And) else ast.BitOr()
        return reduce(lambda a, b: ast.BinOp(a, operator, b), map(self.visit, node.values))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        operator = ast.Invert() if isinstance(node.op, ast.Not) else node.op
        return ast.UnaryOp(operator, self.visit(node.operand))


@lru_cache(maxsize=1024)
def with_r_precedence(code: str) -> tuple[str, str]:
    """Python that means what R would, and the label for it. Python's words bind as R's marks do."""
    words: list[str] = []
    for token in tokenize.generate_tokens(io.StringIO(f"({code})").readline):
        word = token.string
        if word in _WORDS and words[-1] == _WORDS[word]:  # The second half of && or ||.
            continue
        if word in ("!", "~") and words[-1] in ("(", ",", "=", "and", "or", "not"):
            word = "not"
        if word.strip():
            words.append(_WORDS.get(word, word))
    python = ast.unparse(_AsOperators().visit(ast.parse(" ".join(words), mode="eval")))
    try:
        is_same = ast.unparse(ast.parse(code.strip(), mode="eval")) == python
    except SyntaxError:
        is_same = False
    return python, python if is_same else " ".join(code.split())
