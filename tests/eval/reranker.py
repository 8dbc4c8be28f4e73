"""Serves a real cross-encoder at /v1/rerank on loopback, for paging.py. It needs torch and transformers.

Usage: python -m tests.eval.reranker PORT
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
BATCH = 16


class Reranker(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        known, query = self.server.scores, body["query"]
        fresh = sorted({text for text in body["documents"] if (query, text) not in known}, key=len)
        for texts in (fresh[at : at + BATCH] for at in range(0, len(fresh), BATCH)):
            pairs = self.server.tokenizer(
                [query] * len(texts), texts, padding=True, truncation=True, return_tensors="pt"
            )
            with torch.inference_mode():
                logits = self.server.model(**pairs).logits[:, 0].tolist()
            known |= {(query, text): logit for text, logit in zip(texts, logits, strict=True)}
        results = [{"index": i, "relevance_score": known[query, text]} for i, text in enumerate(body["documents"])]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"results": results}).encode())


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", int(sys.argv[1])), Reranker)
    server.scores, server.tokenizer = {}, AutoTokenizer.from_pretrained(MODEL)
    server.model = AutoModelForSequenceClassification.from_pretrained(MODEL).eval()
    server.serve_forever()
