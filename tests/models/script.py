"""What a scripted model says, and the vocabulary that it needs to say it."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from string import ascii_lowercase

from gguf import TokenType

# Ids 0 to 255 are the bytes. A tool call opens with the same id in every script, so one logit bias suits them all.
CALL_TOKEN = 256
CHATML_SPECIALS = (
    "<|im_start|>",
    "<think>",
    "</think>",
    "<tool_call>",
    "</tool_call>",
    "<tool_response>",
    "</tool_response>",
)

THOUGHTS = ("\nPondering ", *(f"idea{n}; " for n in range(24)), "decided.\n")
WORDS = ("\n\nReporting ", *(f"item{n}, " for n in range(24)), "as follows:\n\n")
ARGUMENTS = {"path": "naïve.py", "limit": 20}


@dataclass(frozen=True)
class Script:
    """A reply, one token per piece: `pieces`, then `call`, or `answer` where the call is forbidden or empty.

    The model picks a token from the one before it alone. So a piece that was said already, or is a single byte, is
    fused with the next into one token. A branch that does not finish on one of `ends` gets the first of them.
    """

    pieces: Sequence[str]
    call: Sequence[str] = ()
    answer: Sequence[str] = ()
    specials: Sequence[str] = ()  # the format's markers: each is one token wherever it stands
    ends: Sequence[str] = ("<|im_end|>",)  # up to three tokens that end a turn; the first is `eos_token`
    bos: str = "<|endoftext|>"  # the template's `bos_token`; the engine never adds it itself
    trigger: str | None = None  # the prompt's last token, which starts the reply; None: any outside the script


def chatml(tool: str = "read", arguments: Mapping[str, object] = ARGUMENTS) -> Script:
    """Reasoning, text and a call, spelled a little differently from how chatml.jinja renders them back."""
    compact = json.dumps(arguments, ensure_ascii=False, separators=(",", ":"))
    return Script(
        pieces=("<think>", *THOUGHTS, "</think>", *WORDS),
        call=("<tool_call>", f'\n{{"name": "{tool}", ', f'"arguments": {compact}}}\n', "</tool_call>"),
        specials=CHATML_SPECIALS,
    )


def spell(data: bytes) -> str:
    """Byte-level BPE writes the bytes that don't print as the characters from U+0100 on."""
    hidden = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
    return "".join(chr(0x100 + hidden.index(byte) if byte in hidden else byte) for byte in data)


@dataclass
class Vocabulary:
    tokens: list[str] = field(default_factory=list)
    types: list[TokenType] = field(default_factory=list)
    merges: list[str] = field(default_factory=list)
    bos: int = 0
    ends: list[int] = field(default_factory=list)
    # Each token's successors, best first. The entry for None serves every token without one of its own.
    successors: dict[int | None, list[int]] = field(default_factory=dict)

    def intern(self, token: str, kind: TokenType) -> int:
        if token not in self.tokens:
            self.tokens.append(token)
            self.types.append(kind)
        return self.tokens.index(token)

    def join_letters(self) -> None:
        """Makes a token of each two small letters, with a space before them or without."""
        pairs = [(a, b) for a in ascii_lowercase for b in ascii_lowercase]
        for left, right in [*pairs, *((spell(b" "), a + b) for a, b in pairs)]:
            self.merges.append(f"{left} {right}")
            self.intern(left + right, TokenType.NORMAL)


def fuse(pieces: Iterable[str], said: set[str], ends: Sequence[str]) -> list[str]:
    """Joins pieces until each is new to `said`, which it extends."""
    fused: list[str] = []
    pending = ""
    for piece in pieces:
        if piece in ends:
            if pending:
                raise ValueError(f"{pending!r} is repeated or one byte long: join it to the piece before it")
            fused.append(piece)
            continue
        pending += piece
        if pending not in said and len(pending.encode()) > 1:
            said.add(pending)
            fused.append(pending)
            pending = ""
    if pending:
        raise ValueError(f"{pending!r} is repeated or one byte long: join it to the piece before it")
    return fused


def compile_script(script: Script, *, retokenizes: bool, specials: Sequence[str]) -> Vocabulary:
    if not (script.pieces or script.call) or not 1 <= len(script.ends) <= 3:
        raise ValueError("a script needs at least one piece or a call, and one to three end tokens")
    markers = [*script.specials, *specials]
    said = {script.trigger} if script.trigger else set()

    def branch(pieces: Sequence[str]) -> list[str]:
        closed = pieces if pieces and pieces[-1] in script.ends else [*pieces, script.ends[0]]
        return fuse(closed, said, script.ends)

    trunk = fuse(script.pieces, said, script.ends)
    call = branch(script.call) if script.call else []
    answer = branch(script.answer)
    vocabulary = Vocabulary([spell(bytes([byte])) for byte in range(256)], [TokenType.NORMAL] * 256)

    def token(text: str) -> int:
        if len(text.encode()) == 1:
            return ord(text)
        # The engine hides control tokens from a reply, so a marker that the script says can't be one.
        if text in script.ends or (text not in said and text in (script.bos, *markers)):
            return vocabulary.intern(text, TokenType.CONTROL)
        if retokenizes or text in markers or text == script.trigger:
            return vocabulary.intern(text, TokenType.USER_DEFINED)
        return vocabulary.intern(spell(text.encode()), TokenType.NORMAL)  # no merge leads here

    token(call[0] if call else "<|no_call|>")  # takes CALL_TOKEN
    vocabulary.bos = token(script.bos)
    vocabulary.ends = [token(end) for end in script.ends]
    for marker in markers:
        token(marker)
    # The engine refuses a BPE vocabulary without merges. No text holds this pair.
    vocabulary.merges = [f"{spell(bytes([0xFE]))} {spell(bytes([0xFF]))}"]
    vocabulary.intern(spell(b"\xfe\xff"), TokenType.NORMAL)

    lead = [script.trigger, *trunk]
    for path in (lead, [lead[-1], *call], [lead[-1], *answer]):
        for before, after in pairwise(path):
            vocabulary.successors.setdefault(token(before) if before else None, []).append(token(after))
    return vocabulary
