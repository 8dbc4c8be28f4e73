"""Decides whether the prompt that an engine read through warmline is one that the manual allows.

Every message but a reply has a landmark at each end of its text. Both prompts are cut at the landmarks, and each piece
must equal the engine alone's. Under `live`, a piece that holds an unedited reply of the model has other forms too:

    ...question Ea3x <|im_end|> <|im_start|>assistant <think>...</think> Hello <|im_end|> <|im_start|>user Ba4x next...
                    |-------------- as it was sampled, or served before ------|---- as rendered now -----|

So what follows the reply's end-of-turn token, such as a result's number, is always held to the full rendering.
"""

import re
from dataclasses import dataclass, field

from tests.differential.allowed import Allowed
from tests.differential.scripting import MARKER, end_of_turn, last_words_end, shared_length

LANDMARK = re.compile(r"([BE]a\d+x)")


def landmarked(number, text):
    return f"Ba{number}x {text} Ea{number}x"


def cut(prompt):
    """Pairs of a landmark and the text up to the next. The head has "" as its landmark."""
    parts = ["", *LANDMARK.split(prompt)]
    return list(zip(parts[::2], parts[1::2], strict=True))


def excerpts(alone, served, around=70):
    start = shared_length(alone, served)
    return tuple(text[max(0, start - around) : start + around] for text in (alone, served))


@dataclass
class ModelReply:
    """What the engine alone showed of a reply that the model made."""

    message: dict
    landmark: str  # the last one in the prompt that it answered
    opening: str  # that prompt from there on
    sampled: str | None  # None if it ran out of tokens, since such a reply is not continued
    ends: tuple
    renderings: set = field(default_factory=set)  # by the template on any turn so far, as given or as replayed
    excuse: Allowed = Allowed.RESTORED_REPLY  # for those renderings

    @classmethod
    def after(cls, prompt, message, sampled, ends):
        return cls(message, *cut(prompt)[-1], sampled, ends)

    def reads_as(self, other):
        """Whether a client that drops reasoning would replay both alike."""

        def visible(reply):
            calls = [made["function"] for made in reply.message.get("tool_calls", ())]
            return reply.landmark, reply.message["content"].strip(), calls

        return visible(self) == visible(other)

    def split(self, piece):
        """A rendered piece up to the token that ends this reply, and from there on."""
        start = last_words_end(piece, self.message) or shared_length(piece, self.opening)
        end = end_of_turn(piece, start, self.ends)
        return (piece[: end.start()], piece[end.start() :]) if end else (piece, "")

    def note_rendering(self, prompt):
        self.renderings.update(self.split(piece)[0] for landmark, piece in cut(prompt) if landmark == self.landmark)

    def closes_question_alike(self, piece):
        """Whether the message before the reply still ends as it did when it was the last."""
        closer = end_of_turn(self.opening, 0, self.ends)
        return piece.startswith(self.opening[: closer.end()] if closer else MARKER.split(self.opening)[0])

    def forms(self, piece):
        """What may stand in place of a rendered piece that holds this reply, each with its excuse."""
        rest = self.split(piece)[1]
        forms = {rendering + rest: self.excuse for rendering in sorted(self.renderings)}
        if self.sampled is not None and self.closes_question_alike(piece):
            forms[self.opening + self.sampled + rest] = Allowed.SAMPLED_REPLY
            # A stop word leaves the reply without the markers that close it, so the template's own may follow.
            if 0 < last_words_end(self.sampled, self.message) == len(self.sampled.rstrip()):
                closing = piece[last_words_end(piece, self.message) :].removeprefix(" ")
                forms[self.opening + self.sampled + closing] = Allowed.SAMPLED_REPLY
        return forms


@dataclass
class Verdict:
    excuses: set = field(default_factory=set)
    difference: tuple | None = None  # the allowed text that comes nearest to the served one, and that one
    piece: tuple | None = None  # the served piece that has that difference


def compare(alone, served, replies=()):
    """With no `replies`, only equal prompts pass."""
    verdict, expected, got = Verdict(), cut(alone), cut(served)
    if [landmark for landmark, _ in expected] != [landmark for landmark, _ in got]:
        return Verdict(difference=tuple(" ".join(LANDMARK.findall(prompt)) for prompt in (alone, served)))
    for (landmark, wanted), (_, piece) in zip(expected, got, strict=True):
        if piece == wanted:
            continue
        forms = dict(form for reply in replies if reply.landmark == landmark for form in reply.forms(wanted).items())
        if piece in forms:
            verdict.excuses.add(forms[piece])
        else:
            nearest = max([wanted, *forms], key=lambda form: shared_length(form, piece))
            return Verdict(difference=(landmark + nearest, landmark + piece), piece=(landmark, piece))
    return verdict
