apiVersion: v2
name: warmline
description: A cache-aware router before existing vLLM or SGLang pods, or with llama.cpp hosts of its own
version: 0.2.0
appVersion: 0.2.0
