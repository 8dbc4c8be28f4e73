"""Sends a request both ways, and compares the status, the prompt, the reply and the prefill."""

import json
import re
from collections import Counter
from dataclasses import dataclass, field

from tests.differential import dialects, prompts, replies
from tests.differential.allowed import PREFILL_ALLOWANCE, Allowed
from tests.differential.dialects import CHAT, COMPLETIONS, MESSAGES, RESPONSES, TRANSLATIONS


@dataclass
class Finding:
    kind: str  # its first word is status, prompt, reply, prefill or crash
    alone: object
    served: object
    where: str
    requests: list  # the path and body of each request to warmline in that conversation


@dataclass
class Tally:
    counts: Counter = field(default_factory=Counter)
    findings: list = field(default_factory=list)


class Judge:
    """For one conversation."""

    def __init__(self, alone, proxied, speech, is_live, tally, name):
        self.alone, self.proxied, self.speech, self.is_live = alone, proxied, speech, is_live
        self.tally, self.name, self.where = tally, name, name
        self.requests = []
        self.response_id = None
        self.is_cold = True
        self.earlier_pieces = set()
        self.written = {}

    def count(self, name, amount=1):
        self.tally.counts[name] += amount

    def allow(self, excuse):
        self.count(f"allowed: {excuse.name.lower().replace('_', ' ')}")

    def find(self, kind, alone, served):
        self.tally.findings.append(Finding(kind, alone, served, self.where, list(self.requests)))

    def turn(self, request):
        """Gives the reply for the client to keep, or None if the two sides have no common one."""
        translation = TRANSLATIONS.get(request.path)
        path, body, sent = request.path, request.body, request.body
        if translation:
            path = CHAT
            # Like a translated reply, a stream has only the continuation of a final assistant message.
            if body.get("stream") or body["messages"][-1]["role"] == "assistant":
                body = body | {"stream": True, "stream_options": {"include_usage": True}}
            sent = translation.request(request.body)
        if request.stored_messages and self.response_id:
            new = request.body | {"messages": request.body["messages"][request.stored_messages :]}
            sent = translation.request(new) | {"previous_response_id": self.response_id}
            self.count("requests with previous_response_id")
        self.response_id = None
        self.requests.append((request.path, sent))
        self.where = f"{self.name}, turn {len(self.requests)} ({request.move}, {request.path})"
        alone = self.alone.send(path, body, request.results)
        served = self.proxied.send(request.path, sent, request.results)
        self.count(f"requests: {request.path}")
        if not self.both_answer(request, alone, served):
            return None
        if self.prompts_agree(request, alone, served):
            self.compare_prefill(request, alone, served)
            self.compare_replies(request, alone, served)
            if alone.sampled == served.sampled and path != COMPLETIONS:
                self.response_id = dialects.response_of(served.answer)["id"] if request.path == RESPONSES else None
                return self.reply_to_keep(request, alone, served)
        return None

    def both_answer(self, request, alone, served):
        refusal, own = replies.failure_of(alone.answer), replies.failure_of(served.answer)
        if not refusal and not own:
            return True
        if refusal and not own and "reasoning_effort" in request.body and re.search("effort", refusal[1], re.I):
            self.allow(Allowed.NEAREST_EFFORT)
        elif not refusal or not own:
            self.find("status: only one side refuses", refusal, own)
        elif refusal[0] in (500, 501) and own[0] == 400 and not alone.prefilled:
            self.allow(Allowed.MISTAKE_GETS_400)
        elif refusal[0] == 200 and own[0] >= 500 and refusal[1] == own[1]:
            self.allow(Allowed.EARLY_FAILURE)
        elif refusal[0] == own[0]:
            self.count(f"refused by both: {refusal[0]} {re.sub(r'[^ A-Za-z]+', '', refusal[1])[:30]}")
        else:
            self.find("status: the refusals differ", refusal, own)
        return False

    def written_replies(self, request, prompt):
        """The replies of a history that are not the model's own, each with the renderings that it has had."""
        found, landmark = [], None
        for message in request.body["messages"][:-1]:
            if message["role"] != "assistant":
                landmark = prompts.LANDMARK.findall(message["content"])[-1]
            elif all(reply.landmark != landmark for reply in request.replies):
                reply = prompts.ModelReply(message, landmark, "", None, self.speech.script.ends)
                reply = self.written.setdefault(json.dumps([landmark, message]), reply)
                reply.excuse = Allowed.WRITTEN_REPLY
                reply.note_rendering(prompt)
                found.append(reply)
        return found

    def prompts_agree(self, request, alone, served):
        if len(served.prompts) != len(alone.prompts):
            self.find("prompt: the engine read none", alone.prompts, served.prompts)
            return False
        own_replies = request.replies if self.is_live else []
        if own_replies:
            is_abridged = request.unabridged != request.body["messages"]
            whole = self.alone.render(request.body | {"messages": request.unabridged}) if is_abridged else ""
            for reply in own_replies:
                reply.note_rendering(whole)
                reply.note_rendering(alone.prompts[0])
        written = self.written_replies(request, alone.prompts[0]) if self.is_live and "messages" in request.body else []
        for wanted, read in zip(alone.prompts, served.prompts, strict=True):
            # Only a prompt that continues a sampled reply may keep anything as it was.
            verdict = prompts.compare(wanted, read, own_replies and own_replies + written)
            if verdict.difference:
                is_stale = verdict.piece in self.earlier_pieces
                self.find(
                    "prompt: an earlier rendering was kept" if is_stale else "prompt",
                    *prompts.excerpts(*verdict.difference),
                )
                return False
        self.earlier_pieces.update(prompts.cut(alone.prompts[0]))
        for excuse in verdict.excuses:
            self.allow(excuse)
        self.count("prompts: equal" if alone.prompts == served.prompts else "prompts: equal but for replies")
        # Only a count: a spliced prompt may well equal the template's, and then only warmline's log can tell.
        if own_replies and self.proxied.proxy.report(served.answer).get("spliced"):
            self.count(
                "live turns after calls" if "tool_calls" in own_replies[-1].message else "live turns after an answer"
            )
        return True

    def compare_prefill(self, request, alone, served):
        """Whatever earlier conversations left in either engine is no part of the yardstick for a first turn."""
        sizes = [sum(len(self.alone.tokenize(prompt)) for prompt in side.prompts) for side in (alone, served)]
        yardstick = sizes[0] if self.is_cold else alone.prefilled
        self.is_cold = False
        self.count("tokens waited for: alone", alone.prefilled)
        self.count("tokens waited for: through warmline", served.prefilled)
        if request.body.get("cache_prompt") is False and served.prefilled < alone.prefilled - PREFILL_ALLOWANCE:
            self.find("prefill: the cache was used against the client's wish", alone.prefilled, served.prefilled)
        # Replies that stand as they were sampled make the prompt longer.
        elif served.prefilled > yardstick + max(0, sizes[1] - sizes[0]) + PREFILL_ALLOWANCE:
            if request.known_loss:
                self.count(f"known prefill loss: {request.known_loss.value}")
            else:
                cache, miss = (served.answer.headers[f"X-Warmline-{name}"] for name in ("Cache", "Miss"))
                self.find(f"prefill: {cache}, miss {miss}", yardstick, served.prefilled)

    def compare_replies(self, request, alone, served):
        same_prompt = alone.prompts == served.prompts
        if not same_prompt and not all(map(self.speech.is_scripted, alone.sampled)):
            self.count("not compared: an unscripted reply to another prompt")
            return
        expected = replies.body_of(alone.answer)
        if translation := TRANSLATIONS.get(request.path):
            expected, got = dialects.chat_summary(expected), translation.summary(served.answer)
            if expected["message"]["content"].isspace() and not got["message"]["content"]:
                self.allow(Allowed.BLANK_TEXT)
                expected["message"]["content"] = ""
            if request.path == MESSAGES:
                expected, got = map(dialects.with_parsed_arguments, (expected, got))
        else:
            got = replies.body_of(served.answer)
        found = list(replies.differences(*(replies.comparable(body, same_prompt) for body in (expected, got))))
        if not same_prompt and "usage" in got:
            size = len(self.alone.tokenize(served.prompts[0]))
            found += replies.differences(size, got["usage"]["prompt_tokens"], ".usage.prompt_tokens")
        if found:
            path, wanted, given = found[0]
            self.find(f"reply: {path or 'its shape'}", wanted, given)
        else:
            self.count("replies: equal")

    def reply_to_keep(self, request, alone, served):
        """The message has warmline's ids for calls. All else that later prompts are held to is the engine alone's."""
        translation = TRANSLATIONS.get(request.path)
        message = (
            translation.summary(served.answer)["message"]
            if translation
            else replies.message_of(replies.body_of(served.answer))
        )
        is_cut_off = replies.body_of(alone.answer)["choices"][0]["finish_reason"] == "length"
        self.count("replies with calls", "tool_calls" in message)
        sampled, ends = alone.sampled[0], self.speech.script.ends
        for end in ends:  # /slots shows the token that ended the turn only if the engine's parser asked for it
            sampled = sampled.removesuffix(end)
        return prompts.ModelReply.after(alone.prompts[0], message, None if is_cut_off else sampled, ends)
