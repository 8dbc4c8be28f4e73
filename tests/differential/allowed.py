"""All that may differ between the engine alone and warmline. A difference joins this list once the manual states it."""

from enum import Enum


class Allowed(Enum):
    """Each has its page under docs/, and words from that page."""

    SAMPLED_REPLY = ("caching.md", "appends the new messages to the text that the model sampled")
    RESTORED_REPLY = ("caching.md", "the history as it was first served")
    WRITTEN_REPLY = ("caching.md", "A reply that the client wrote stays as it was first rendered")
    BLANK_TEXT = ("dialects.md", "A reply gets no block of white space alone")
    EARLY_FAILURE = ("dialects.md", "A failure before the first output, even in a stream | An HTTP status")
    CACHED_TOKENS = ("caching.md", "usage counts as cached only what the turn found in the cache")
    MISTAKE_GETS_400 = ("dialects.md", "answers some client mistakes with a 500 or 501")
    MALFORMED_ARGUMENTS = ("dialects.md", "Call arguments that are not a JSON object become")
    ASKED_NAME = ("dialects.md", "A reply names the model that was asked for")
    NEAREST_EFFORT = ("dialects.md", "A level that the template refuses becomes the nearest that it takes")


class KnownLoss(Enum):
    """Turns on which warmline still prefills more than the engine alone. They are counted, and fail no run."""

    BATCH = "several prompts in one request, or the turn after them"
    DEPARTURE = "an edit, a retry or a cut history"
    CUT_REPLY = "the turn after a reply that ran out of tokens"


# Tokens that a turn may wait for beyond the engine alone's: warmline clears a slot with one token, and resumes at a
# special token where the engine resumes at the first difference.
PREFILL_ALLOWANCE = 16
# Logprobs are rounded differently for each way in which a prompt was cut into batches.
LOGPROB_TOLERANCE = 0.01
