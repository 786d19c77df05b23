"""Breaks phrases into lines. The result depends on the words alone, never on their old places."""

from itertools import accumulate, pairwise

from nnefkit.grammar.edits import INDENT
from nnefkit.grammar.formatter.words import BLANK_LINE, ENDLESS, UNBREAKABLE, Brackets, Phrase, Word

WIDTH = 100


class Page:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._line = ""
        self._depth = 0
        self._comment: str | None = None

    def add(self, phrase: Phrase, depth: int, gap: bool | None, comment_depth: int) -> None:
        """Start a line with a phrase. `gap` asks for a blank line above it, or for none."""
        first = _first_word(phrase[0])
        above, first.above = first.above, []
        if gap is not None:
            above = [BLANK_LINE] * gap + above[above[:1] == [BLANK_LINE] :]
        if first.text in ("{", "}", "") and above[-1:] == [BLANK_LINE]:
            above.pop()
        self._start_line(depth)
        for line in above:
            if line or self.lines and self.lines[-1]:
                self.lines.append(line and INDENT * comment_depth + line)
        self._phrase(phrase, depth, depth + 1, 0)

    def _phrase(self, phrase: Phrase, depth: int, hanging: int, tail: int) -> None:
        """`hanging` is the depth of continued lines; `tail` is the width of what must follow."""
        widths = [_width(part) for part in phrase]
        if self._fits(phrase, sum(widths) + tail) and not _has_inner_comment(phrase):
            self._flat(phrase, hanging)
            return
        joint = min([part.joint for part in phrase[1:]], default=UNBREAKABLE)
        if joint == UNBREAKABLE:
            self._operand(phrase, widths, hanging, tail)
            return
        cuts = [index for index, part in enumerate(phrase) if index and part.joint == joint]
        for start, end in pairwise([0, *cuts, len(phrase)]):
            if start:
                self._start_line(hanging)
            self._phrase(phrase[start:end], depth, hanging + bool(start), 0)

    def _operand(self, phrase: Phrase, widths: list[int], hanging: int, tail: int) -> None:
        """Of the brackets on a long line, the widest open first."""
        spans = [w if type(p) is Brackets else 0 for p, w in zip(phrase, widths, strict=True)]
        rest = list(accumulate(reversed(widths), initial=tail))[::-1]
        widest = list(accumulate(reversed(spans), max, initial=0))[::-1]
        for index, part in enumerate(phrase):
            if isinstance(part, Word):
                self._word(part, hanging)
                continue
            self._word(part.opener, hanging)
            room = WIDTH - len(self._line) + part.opener.spaced + 1
            is_empty = not part.items[0] and part.width < ENDLESS
            may_wait = widest[index + 1] > part.width and part.width + len(" -> (") <= room
            if is_empty or may_wait or rest[index] <= room:
                self._flat_inside(part, hanging)
            else:
                self._opened(part)

    def _opened(self, brackets: Brackets) -> None:
        """An item to a line; plain numbers fill their lines."""
        depth = self._depth
        fills = brackets.opener.text == "[" and all(map(_is_number, brackets.items))
        for index, item in enumerate(filter(None, brackets.items)):
            crowded = len(self._line) + sum(map(_width, item)) > WIDTH
            if not (fills and index) or crowded or self._comment or any(_first_word(item[0]).above):
                self._start_line(depth + 1)
            self._comments_above(_first_word(item[0]), depth + 1)
            self._phrase(item, depth + 1, depth + 2, 0)
        self._comments_above(brackets.closer, depth + 1)
        self._start_line(depth)
        self._word(brackets.closer, depth)

    def _fits(self, phrase: Phrase, width: int) -> bool:
        if self._line:
            return len(self._line) + width <= WIDTH
        return len(INDENT) * self._depth + width - _first_word(phrase[0]).spaced <= WIDTH

    def _flat(self, phrase: Phrase, hanging: int) -> None:
        for part in phrase:
            if isinstance(part, Word):
                self._word(part, hanging)
            else:
                self._word(part.opener, hanging)
                self._flat_inside(part, hanging)

    def _flat_inside(self, brackets: Brackets, hanging: int) -> None:
        for item in brackets.items:
            self._flat(item, hanging)
        self._word(brackets.closer, hanging)

    def _word(self, word: Word, hanging: int) -> None:
        if self._comment or any(word.above):
            depth = hanging if self._line else self._depth
            self._start_line(depth)
            self._comments_above(word, depth)
        if self._line:
            self._line += " " + word.text if word.spaced else word.text
        elif word.text:
            self._line = INDENT * self._depth + word.text
        self._comment = word.after

    def _comments_above(self, word: Word, depth: int) -> None:
        if any(word.above):
            self._start_line(depth)
            self.lines += [INDENT * depth + line for line in word.above if line]
        word.above = []

    def _start_line(self, depth: int) -> None:
        if self._line:
            self.lines.append(f"{self._line}  {self._comment}" if self._comment else self._line)
        self._line, self._depth, self._comment = "", depth, None


def _first_word(part: Word | Brackets) -> Word:
    return part if isinstance(part, Word) else part.opener


def _last_word(part: Word | Brackets) -> Word:
    return part if isinstance(part, Word) else part.closer


def _width(part: Word | Brackets) -> int:
    """Comments before and after a part do not count: they never stop it from fitting."""
    return part.spaced + len(part.text) if isinstance(part, Word) else part.width


def _has_inner_comment(phrase: Phrase) -> bool:
    return any(_last_word(a).after or any(_first_word(b).above) for a, b in pairwise(phrase))


def _is_number(item: Phrase) -> bool:
    return all(isinstance(p, Word) and (p.text in "-," or p.text[0].isdigit()) for p in item)
